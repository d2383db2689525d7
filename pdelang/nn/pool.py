"""Coarsening that commutes with the grid's turns and mirrors."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from pdelang import ir

_MAX: dict[int, Callable[..., Tensor]] = {
    1: functional.max_pool1d,
    2: functional.max_pool2d,
    3: functional.max_pool3d,
}
_MEAN = {1: functional.avg_pool1d, 2: functional.avg_pool2d, 3: functional.avg_pool3d}


class Pool(nn.Module):
    def __init__(self, primitive: ir.Pool) -> None:
        super().__init__()
        self.primitive = primitive

    def forward(self, u: Tensor) -> Tensor:
        dimensions, reduction = self.primitive.layout.dimensions, self.primitive.reduction
        windows = [_window(extent, self.primitive.factor) for extent in u.shape[-dimensions:]]
        widths, strides, overhangs = zip(*windows, strict=True)
        planes = u.flatten(1, -dimensions - 1)
        if reduction == "mean":
            out = _MEAN[dimensions](planes, widths, strides, overhangs, count_include_pad=False)
        elif reduction == "max":
            out = _MAX[dimensions](planes, widths, strides, overhangs)
        else:
            out = -_MAX[dimensions](-planes, widths, strides, overhangs)
        return out.reshape(*u.shape[:-dimensions], *out.shape[2:])

    def extra_repr(self) -> str:
        return f"{self.primitive.reduction}, factor={self.primitive.factor}"


def _window(extent: int, factor: int) -> tuple[int, int, int]:
    """The width, the stride and the overhang at each end that give ⌈extent / factor⌉ centred windows."""
    if extent <= factor:
        return extent, extent, 0
    overhang = -extent % factor
    # An odd overhang cannot be shared between the ends, unless every window grows by one.
    if overhang % 2:
        return factor + 1, factor, (overhang + 1) // 2
    return factor, factor, overhang // 2
