"""Diffusion, dilation and erosion, as a profile of each tap's squared distance."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import checked, limits
from pdelang.analysis.freezing import freeze
from pdelang.expression import Expression, Input, Number, call
from pdelang.geometry.grids import SLACK, Grid, Window
from pdelang.geometry.polynomials import vanishes

# Monomials that agree to this fraction of the largest differ only by rounding.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Samples:
    """A window's taps, the centre first, and their logarithms `[fibre, tap, coordinate]`."""

    shifts: tuple[int, ...]
    taps: tuple[ir.Tap, ...]
    logarithms: NDArray[np.float64]


def sample(grid: Grid, window: Window) -> Samples | None:
    """None where the window has more taps than the limit."""
    radius, shifts = window.spatial / 2, grid.fibre_shifts(window.fibre)
    # A ball fills more than an eighth of its box.
    if math.prod(2 * reach + 1 for reach in grid.reach(radius)) > 8 * limits.MAX_TAPS:
        return None
    offsets = grid.ball(radius)
    if len(shifts) * len(offsets) > limits.MAX_TAPS:
        return None
    taps = [
        ir.Tap(neighbour, tuple(offset)) for neighbour in range(len(shifts)) for offset in offsets.tolist()
    ]
    centre = len(offsets) // 2
    order = [centre, *range(centre), *range(centre + 1, len(taps))]
    logarithms = grid.logarithms(shifts, offsets).reshape(grid.fibres or 1, len(taps), -1)
    return Samples(shifts, tuple(taps[j] for j in order), logarithms[:, order])


def profile(equation: checked.Diffusion | checked.Morphology, t: float) -> Expression:
    """The weight or the cost at the squared distance `Input(0)`, for a round of length t."""
    squared = Input(0)
    relative = squared if t == 1 else call("div", squared, Number(t * t))
    if isinstance(equation, checked.Diffusion):
        if equation.nu == 1:
            return call("exp", call("mul", Number(-1 / (4 * t)), squared))
        return call("pow", call("add", Number(1.0), relative), Number(-(equation.metric.rows + 1) / 2))
    if equation.alpha == 1:
        return call("if_less", Number((t * (1 + SLACK)) ** 2), squared, Number(math.inf), Number(0.0))
    beta = equation.alpha / (equation.alpha - 1)
    return call("mul", Number(t / beta), relative if beta == 2 else call("pow", relative, Number(beta / 2)))


def radial(
    metric: sympy.ImmutableMatrix,
    samples: Samples,
    profile: Expression,
    leaves: Mapping[sympy.Symbol, Expression],
) -> ir.Radial:
    columns: dict[sympy.Expr, NDArray[np.float64]] = {}
    vectors = samples.logarithms.reshape(-1, metric.rows)
    pairs = [(a, a) for a in range(metric.rows)] + list(itertools.combinations(range(metric.rows), 2))
    for a, b in pairs:
        if not vanishes(metric[a, b]):
            coefficient = next((other for other in columns if vanishes(other - metric[a, b])), metric[a, b])
            columns[coefficient] = (
                columns.get(coefficient, 0.0) + (1 if a == b else 2) * vectors[:, a] * vectors[:, b]
            )
    table = np.stack([_snapped(column) for column in columns.values()], axis=1)

    # Poses are numbered by first appearance, so that the centre's is 0.
    numbers: dict[tuple[float, ...], int] = {}
    poses = tuple(
        tuple(numbers.setdefault(tuple(monomials), len(numbers)) for monomials in row.tolist())
        for row in table.reshape(-1, len(samples.taps), len(columns))
    )
    return ir.Radial(
        tuple(freeze(coefficient, leaves) for coefficient in columns), tuple(numbers), poses, profile
    )


def _snapped(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Replace values that agree to rounding by the first. Unlike a fixed grid, gaps split no group."""
    ordered = np.sort(values)
    gaps = ordered[1:][np.diff(ordered) > _ROUNDING * np.abs(values).max()]
    _, first, group = np.unique(
        np.searchsorted(gaps, values, side="right"), return_index=True, return_inverse=True
    )
    return values[first][group] + 0.0
