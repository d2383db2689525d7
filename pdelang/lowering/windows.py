"""The taps of a window, and the limits on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import limits
from pdelang.geometry.fibres import Neighbours
from pdelang.geometry.grids import SLACK, Grid, Window


class WindowError(ValueError):
    """A window cannot be sampled. The message completes "this window ..."."""


@dataclass(frozen=True)
class Samples:
    """A window's taps over all fibres, the centre first.

    `logarithms` is `[fibre, tap, coordinate]`. `measure` is `[fibre, tap]`, and 0 at an absent tap.
    """

    sources: NDArray[np.int64]
    taps: tuple[ir.Tap, ...]
    logarithms: NDArray[np.float64]
    measure: NDArray[np.float64]

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.measure > 0


def neighbours_within(grid: Grid, diameter: int) -> Neighbours:
    neighbours = grid.fibre.neighbours(diameter)
    if (count := neighbours.sources.shape[1]) > limits.MAX_NEIGHBOURS:
        raise WindowError(f"spans {count:,} fibres, more than the limit of {limits.MAX_NEIGHBOURS}")
    if np.abs(np.linalg.eigvals(grid.motions(neighbours)).real).max() > 2 * math.log(limits.MAX_STRETCH):
        raise WindowError(f"spans scales that differ by more than the limit of {limits.MAX_STRETCH**2:g}")
    return neighbours


def sample(grid: Grid, window: Window, *, jacobian: bool = False) -> Samples:
    radius, neighbours = window.spatial / 2, neighbours_within(grid, window.fibre)
    if np.linalg.eigvals(grid.motions(neighbours)).imag.max() > math.pi * (1 + SLACK):
        raise WindowError("reaches past half a turn, where the logarithm no longer gives the distance")
    fibres, count = neighbours.sources.shape
    reach = grid.reach(radius)
    too_many = WindowError(f"has more taps than the limit of {limits.MAX_TAPS:,}")
    too_large = WindowError(f"has more taps over all fibres than the limit of {limits.MAX_TABLE:,}")
    # A ball fills more than an eighth of its box.
    box = math.prod(2 * extent + 1 for extent in reach)
    if box > 8 * limits.MAX_TAPS or box * fibres > 8 * limits.MAX_TABLE:
        raise too_many if box > 8 * limits.MAX_TAPS else too_large
    if max(reach) > limits.MAX_OFFSET:
        raise WindowError(f"reaches {max(reach):,} samples away, more than the limit of {limits.MAX_OFFSET}")

    offsets = grid.box(radius)
    inside = np.linalg.norm(grid.in_frames(offsets), axis=-1) <= radius * (1 + SLACK)
    offsets, inside = offsets[inside.any(axis=0)], inside[:, inside.any(axis=0)]
    total = count * len(offsets)
    if total > limits.MAX_TAPS or total * fibres > limits.MAX_TABLE:
        raise too_many if total > limits.MAX_TAPS else too_large

    taps = [ir.Tap(neighbour, tuple(offset)) for neighbour in range(count) for offset in offsets.tolist()]
    centre = len(offsets) // 2
    order = [centre, *range(centre), *range(centre + 1, total)]
    logarithms = grid.logarithms(neighbours, offsets).reshape(fibres, total, -1)
    measure = grid.measure(neighbours) * (grid.jacobians(neighbours) if jacobian else 1)
    measure = (measure[:, :, None] * inside[:, None]).reshape(fibres, total)
    return Samples(neighbours.sources, tuple(taps[j] for j in order), logarithms[:, order], measure[:, order])
