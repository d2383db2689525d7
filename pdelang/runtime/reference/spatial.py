"""Correlation, pooling and resampling by torch's own operations, which also serve on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pdelang.ir import Bank, Rescale
from pdelang.runtime.reference.precision import float64_device

CORRELATE = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_MAX: dict[int, Callable[..., Tensor]] = {
    1: functional.max_pool1d,
    2: functional.max_pool2d,
    3: functional.max_pool3d,
}
_MEAN: dict[int, Callable[..., Tensor]] = {
    1: functional.avg_pool1d,
    2: functional.avg_pool2d,
    3: functional.avg_pool3d,
}
_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def apply_bank(step: Bank, u: Tensor, kernels: Tensor) -> Tensor:
    if step.reflected:
        kernels = torch.cat([kernels, kernels.flip(list(range(3, kernels.dim())))], 1)
    out = CORRELATE[len(step.extents)](u, kernels.flatten(0, 1))
    return torch.unflatten(out, 1, (step.out_channels, -1))


def rescale(step: Rescale, u: Tensor, size: Sequence[int]) -> Tensor:
    planes = u.flatten(1, -step.dimensions - 1)
    out = _interpolate(planes, size) if step.method == "linear" else _pool(step, planes)
    return out.reshape(*u.shape[: -step.dimensions], *out.shape[2:])


def _pool(step: Rescale, planes: Tensor) -> Tensor:
    windows = list(zip(*(_window(extent, step.factor) for extent in planes.shape[2:]), strict=True))
    if step.method == "mean":
        return _MEAN[step.dimensions](planes, *windows, count_include_pad=False)
    largest = _MAX[step.dimensions]
    return largest(planes, *windows) if step.method == "max" else -largest(-planes, *windows)


def _window(extent: int, factor: int) -> tuple[int, int, int]:
    """The width, the stride and the overhang at each end that give ⌈extent / factor⌉ centred windows."""
    if extent <= factor:
        return extent, extent, 0
    overhang = -extent % factor
    # An odd overhang cannot be shared between the ends, unless every window grows by one.
    if overhang % 2:
        return factor + 1, factor, (overhang + 1) // 2
    return factor, factor, overhang // 2


def _interpolate(planes: Tensor, size: Sequence[int]) -> Tensor:
    wide = planes
    if not all(_is_exact_in_float32(old, new) for old, new in zip(planes.shape[2:], size, strict=True)):
        # Torch rounds positions in the data's dtype, differently at the two ends of an axis.
        wide = planes.to(float64_device(planes.device)).double()
    out: Tensor = functional.interpolate(wide, list(size), mode=_MODES[len(size)], align_corners=False)
    return out.to(planes.dtype).to(planes.device)


def _is_exact_in_float32(old: int, new: int) -> bool:
    """Whether every position (j + ½) old / new fits in 15 bits before the point and 9 after it."""
    return old * 256 % new == 0 and old < 1 << 15
