"""Diffusion, dilation and erosion, as a profile of each tap's squared distance."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import numpy as np
import sympy
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.freezing import chain, freeze
from pdelang.expression import Expression, Input, Number, call
from pdelang.geometry import stable
from pdelang.geometry.grids import SLACK
from pdelang.geometry.polynomials import vanishes
from pdelang.lowering.windows import Samples

# Monomials that agree to this fraction of the largest differ only by rounding.
_ROUNDING = 1e-13
# Keeps the rate of a Gaussian finite and above 0.
_LARGEST_EXPONENT = 600


def profile(equation: checked.Diffusion | checked.Morphology, t: float) -> Expression:
    """The weight or the cost at the squared distance `Input(0)`, for a round of length t."""
    squared = Input(0)
    relative = squared if t == 1 else call("div", squared, Number(t * t))
    if isinstance(equation, checked.Diffusion):
        if equation.nu == 1:
            return call("exp", call("mul", Number(-1 / (4 * t)), squared))
        if equation.nu != 0.5:
            return _gaussian_sum(equation, t)
        return call("pow", call("add", Number(1.0), relative), Number(-(equation.metric.rows + 1) / 2))
    if equation.alpha == 1:
        return call("if_less", Number((t * (1 + SLACK)) ** 2), squared, Number(math.inf), Number(0.0))
    beta = equation.alpha / (equation.alpha - 1)
    return call("mul", Number(t / beta), relative if beta == 2 else call("pow", relative, Number(beta / 2)))


def _gaussian_sum(equation: checked.Diffusion, t: float) -> Expression:
    weights, times = stable.gaussians(equation.nu, equation.metric.rows)
    rates = np.exp(np.clip(-times - math.log(t) / equation.nu, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)) / 4
    terms = [
        call("mul", Number(weight), call("exp", call("mul", Number(-rate), Input(0))))
        for weight, rate in zip(weights.tolist(), rates.tolist(), strict=True)
    ]
    return chain("add", *terms) if len(terms) > 1 else terms[0]


def radial(
    equation: checked.Diffusion | checked.Morphology,
    t: float,
    samples: Samples,
    leaves: Mapping[sympy.Symbol, Expression],
) -> ir.Radial:
    metric, present = equation.metric, samples.present
    columns: dict[sympy.Expr, NDArray[np.float64]] = {}
    vectors = samples.logarithms[present]
    pairs = [(a, a) for a in range(metric.rows)] + list(itertools.combinations(range(metric.rows), 2))
    for a, b in pairs:
        if not vanishes(entry := metric[a, b]):
            alike = ((other, sign) for other in columns for sign in (1, -1) if vanishes(sign * other - entry))
            coefficient, sign = next(alike, (entry, 1))
            monomial = sign * (1 if a == b else 2) * vectors[:, a] * vectors[:, b]
            columns[coefficient] = columns.get(coefficient, 0.0) + monomial
    table = np.stack([_snapped(column) for column in columns.values()], axis=1)

    # Poses are numbered by first appearance, so that the centre's is 0.
    numbers: dict[tuple[float, ...], int] = {}
    poses = np.full(present.shape, -1)
    poses[present] = [numbers.setdefault(tuple(monomials), len(numbers)) for monomials in table.tolist()]
    weighed = isinstance(equation, checked.Diffusion) and (samples.measure[present] != 1).any()
    return ir.Radial(
        tuple(freeze(coefficient, leaves) for coefficient in columns),
        tuple(numbers),
        tuple(map(tuple, poses.tolist())),
        profile(equation, t),
        tuple(map(tuple, samples.measure.tolist())) if weighed else None,
    )


def _snapped(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Replace values that agree to rounding by the first. Unlike a fixed grid, gaps split no group."""
    ordered = np.sort(values)
    gaps = ordered[1:][np.diff(ordered) > _ROUNDING * np.abs(values).max()]
    _, first, group = np.unique(
        np.searchsorted(gaps, values, side="right"), return_index=True, return_inverse=True
    )
    return values[first][group] + 0.0
