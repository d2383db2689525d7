"""Adds and removes samples around the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from pdelang import ir
from pdelang.runtime.reference.stencils import extend


def padded(u: Tensor, radii: Sequence[int], boundary: ir.Boundary) -> Tensor:
    """Extends the last axes, each by its radius at both ends."""
    for axis, radius in enumerate(radii, -len(radii)):
        u = extend(u, axis, radius, boundary) if radius else u
    return u


def cropped(u: Tensor, margins: Sequence[int]) -> Tensor:
    """Undoes `padded`, as a view."""
    for axis, margin in enumerate(margins, -len(margins)):
        u = u.narrow(axis, margin, u.shape[axis] - 2 * margin) if margin else u
    return u
