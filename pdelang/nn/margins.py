"""Adds and removes samples around the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.runtime.reference.stencils import extend

# These take one pass. Torch's other modes refuse a margin that is wider than the image.
_TORCH_MODES = {"edge": "replicate", "zero": "constant"}


def padded(u: Tensor, radii: Sequence[int], boundary: ir.Boundary) -> Tensor:
    """Extends the last axes, each by its radius at both ends."""
    # Inductor mistakes the strides of the replicating pad's gradient, and fuses a gather anyway.
    if boundary in _TORCH_MODES and any(radii) and not torch.compiler.is_compiling():
        ends = [radius for radius in reversed(radii) for _ in range(2)]
        planes = nn.functional.pad(u.flatten(1, -len(radii) - 1), ends, _TORCH_MODES[boundary])
        return planes.reshape(*u.shape[: -len(radii)], *planes.shape[2:])
    for axis, radius in enumerate(radii, -len(radii)):
        u = extend(u, axis, radius, boundary) if radius else u
    return u


def cropped(u: Tensor, margins: Sequence[int]) -> Tensor:
    """Undoes `padded`, as a view."""
    for axis, margin in enumerate(margins, -len(margins)):
        u = u.narrow(axis, margin, u.shape[axis] - 2 * margin) if margin else u
    return u
