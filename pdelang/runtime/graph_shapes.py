"""The last check before one of the sphere's kernels is handed a pointer."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.errors import InputError
from pdelang.ir.sphere import GraphEnvelope, GraphFilter, GraphKernel, GraphPool


def check_graph_shapes(kernel: GraphKernel, inputs: Sequence[Tensor]) -> None:
    u = inputs[0]
    expected: list[tuple[tuple[int, ...], torch.dtype]]
    if isinstance(kernel, GraphPool):
        parents = inputs[1].shape[0]
        expected = [((*u.shape[:2], 4 * parents), u.dtype), ((parents, 4), torch.int32)]
    else:
        pixels, count, channels = inputs[2].shape[0] - 1, inputs[3].shape[0], inputs[1].shape[0]
        weight: tuple[int, ...] = (channels,)
        if isinstance(kernel, GraphFilter):
            channels, weight = (
                kernel.in_channels,
                (kernel.out_channels, kernel.in_channels, kernel.degree + 1),
            )
        elif not isinstance(kernel, GraphEnvelope):
            weight = (channels, inputs[1].shape[-1])
        expected = [((*u.shape[:1], channels, pixels), u.dtype), (weight, u.dtype)]
        expected += [((pixels + 1,), torch.int32), ((count,), torch.int32), ((count,), u.dtype)]
        expected += [] if isinstance(kernel, GraphEnvelope) else [((pixels,), u.dtype)]
    for tensor, (shape, dtype) in zip(inputs, expected, strict=True):
        if tensor.shape != shape or tensor.dtype != dtype or tensor.device != u.device:
            raise InputError(
                f"{kernel.origin}: expected a tensor of {list(shape)}, {dtype}, on the field's device "
                f"{u.device}, got {list(tensor.shape)}, {tensor.dtype}, on {tensor.device}."
            )
