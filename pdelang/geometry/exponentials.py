"""exp A and V(A) = ∫₀¹ exp(sA) ds, for which exp(A, v) = (exp A, V(A) v): as numbers, and in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import sympy
from numpy.typing import NDArray

from pdelang.geometry.groups import ROUNDING, Generator

# Below this squared size, a cubic series is more accurate than a quotient that cancels.
_SMALL = sympy.Rational(1, 10**5)
# Growth stops at e to this power, so that a product with the largest speed stays finite.
_LARGEST_EXPONENT = 100

# The real and imaginary part of a function's derivative of the given order, at a + ib.
_Analytic: TypeAlias = Callable[[sympy.Expr, sympy.Expr, int], tuple[sympy.Expr, sympy.Expr]]


class IfLess(sympy.Function):  # type: ignore[misc]
    """`IfLess(a, b, c, d)` is c where a < b, and d elsewhere."""

    is_real = True

    @classmethod
    def eval(cls, a: sympy.Expr, b: sympy.Expr, less: sympy.Expr, otherwise: sympy.Expr) -> sympy.Expr | None:
        return (less if a < b else otherwise) if a.is_number and b.is_number else None


def exponentials(matrices: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """exp A and V(A) of each matrix, by a series with scaling and squaring."""
    identity = np.eye(matrices.shape[-1])
    halvings = max(math.frexp(np.abs(matrices).sum(axis=-1).max())[1], 0)
    small = matrices / 2**halvings
    mean = np.zeros_like(matrices)
    for k in range(20, 1, -1):
        mean = identity + small @ mean / k
    power = identity + small @ mean
    for _ in range(halvings):
        power, mean = power @ power, mean @ (identity + power) / 2
    return power, mean


def exponential(generator: Generator, amount: sympy.Expr) -> sympy.Matrix:
    """exp(amount · generator)."""

    def analytic(a: sympy.Expr, b: sympy.Expr, order: int) -> tuple[sympy.Expr, sympy.Expr]:
        return sympy.exp(a) * sympy.cos(b), sympy.exp(a) * sympy.sin(b)

    return _matrix_function(analytic, [generator], [amount])


def mean_exponential(generators: Sequence[Generator], amounts: Sequence[sympy.Expr]) -> sympy.Matrix:
    """V(Σ amountᵢ · generatorᵢ) of commuting generators, smooth at 0 and finite everywhere."""
    return _matrix_function(_mean, generators, amounts)


def _matrix_function(
    f: _Analytic, generators: Sequence[Generator], amounts: Sequence[sympy.Expr]
) -> sympy.Matrix:
    """f(a + bN), where N turns (N³ = −N), squeezes (N³ = N) or shears (N² = 0).

    Commuting 2 × 2 matrices have that form with one N, and so does a rotation or a scaling in a volume.
    """
    n, zero = generators[0].linear.rows, sympy.S.Zero
    identity = sympy.eye(n)
    rates = [generator.linear.trace() / n for generator in generators]
    parts = [generator.linear - rate * identity for generator, rate in zip(generators, rates, strict=True)]
    a = sympy.Add(*(rate * amount for rate, amount in zip(rates, amounts, strict=True)))
    unit = max(parts, key=lambda part: float(_inner(part, part)))
    if unit.is_zero_matrix:
        return f(a, zero, 0)[0] * identity

    square = (unit * unit).trace() / 2
    shears = abs(float(square)) <= ROUNDING * float(_inner(unit, unit))
    unit = unit if shears else unit / sympy.sqrt(abs(square))
    shares = [_inner(part, unit) / _inner(unit, unit) for part in parts]
    b = sympy.Add(*(share * amount for share, amount in zip(shares, amounts, strict=True)))
    if shears:
        return f(a, zero, 0)[0] * identity + b * f(a, zero, 1)[0] * unit
    if square < 0:
        even, odd = f(a, b, 0)
    else:
        above, below = f(a + b, zero, 0)[0], f(a - b, zero, 0)[0]
        even, odd = (above + below) / 2, (above - below) / 2
    plane = identity if n == 2 else sympy.sign(square) * unit * unit
    return f(a, zero, 0)[0] * (identity - plane) + even * plane + odd * unit


def _inner(a: sympy.Matrix, b: sympy.Matrix) -> sympy.Expr:
    return (a.T * b).trace()


def _mean(a: sympy.Expr, b: sympy.Expr, order: int) -> tuple[sympy.Expr, sympy.Expr]:
    """∫₀¹ s^order exp(s(a + ib)) ds. The order is 0, or 1 where b is 0."""
    if a == 0:
        return sympy.sinc(b) / (order + 1), b / 2 * sympy.sinc(b / 2) ** 2
    size = a**2 + b**2
    growth = sympy.exp(IfLess(a, _LARGEST_EXPONENT, a, _LARGEST_EXPONENT))
    # The branch that is not taken must stay finite too, or it would spoil gradients.
    if b == 0:
        divisor = IfLess(size, _SMALL, 1, a)
        quotient = (growth - 1) / divisor
        series = sympy.Add(*(a**m / (math.factorial(m) * (m + order + 1)) for m in range(4)))
        return IfLess(size, _SMALL, series, (growth - quotient) / divisor if order else quotient), b
    divisor = IfLess(size, _SMALL, 1, size)
    real, imaginary = growth * sympy.cos(b) - 1, growth * sympy.sin(b)
    real_series = 1 + a / 2 + (a**2 - b**2) / 6 + a * (a**2 - 3 * b**2) / 24
    imaginary_series = b * (12 + 8 * a + 3 * a**2 - b**2) / 24
    return (
        IfLess(size, _SMALL, real_series, (a * real + b * imaginary) / divisor),
        IfLess(size, _SMALL, imaginary_series, (a * imaginary - b * real) / divisor),
    )
