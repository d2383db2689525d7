"""Proves two expressions of a, b and c equal, by splitting at each max, min and abs.

The expressions are continuous, so it is enough that they agree inside each region that the splits leave.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

import sympy

from pdelang.analysis.arithmetic import exact
from pdelang.expression import Call, Expression, Input, Number, walk
from pdelang.ir.algebra import A, B

C = Input(2)
# Each of these is positive in the region.
Region: TypeAlias = frozenset[sympy.Expr]

_MOST_NODES, _MOST_REGIONS, _MOST_CONDITIONS, _LARGEST_POWER = 120, 64, 400, 8
_SMOOTH: dict[str, Callable[..., sympy.Expr]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv,
    "neg": operator.neg, "pow": operator.pow, "sqrt": sympy.sqrt, "exp": sympy.exp, "log": sympy.log,
}  # fmt: skip


class _UndecidedError(Exception):
    """The expression is beyond this method."""


def symbols_on(domain: tuple[float, float]) -> tuple[sympy.Symbol, ...]:
    known = {"positive": True} if domain[0] >= 0 else {"negative": True} if domain[1] <= 0 else {"real": True}
    return tuple(sympy.symbols("a b c", **known))


def holds(left: Expression, right: Expression, domain: tuple[float, float]) -> bool:
    """True where the identity is proved for all finite numbers of the domain. False decides nothing."""
    if left == right:
        return True
    if any(next(itertools.islice(walk(side), _MOST_NODES, None), None) for side in (left, right)):
        return False
    symbols = symbols_on(domain)
    bounds = frozenset(
        sign * (symbol - exact(bound))
        for symbol in symbols
        for sign, bound in zip((1, -1), domain, strict=True)
        if math.isfinite(bound)
    )
    leaves = dict(zip((A, B, C), symbols, strict=True))
    pairs = (
        (first, second)
        for first, region in _pieces(left, leaves, bounds)
        for second, _ in _pieces(right, leaves, region)
    )
    try:
        return all(count < _MOST_REGIONS and _equal(*pair) for count, pair in enumerate(pairs))
    except _UndecidedError:
        return False


def _pieces(
    node: Expression, leaves: dict[Input, sympy.Symbol], region: Region
) -> Iterator[tuple[sympy.Expr, Region]]:
    if not isinstance(node, Call):
        yield exact(node.value) if isinstance(node, Number) else leaves[node], region  # type: ignore[index]
        return
    for first, narrower in _pieces(node.arguments[0], leaves, region):
        if node.function == "abs":
            yield from _larger(first, -first, narrower)
        elif len(node.arguments) == 1:
            yield _smooth(node.function, first), narrower
        else:
            for second, narrowest in _pieces(node.arguments[1], leaves, narrower):
                if node.function == "max":
                    yield from _larger(first, second, narrowest)
                elif node.function == "min":
                    yield from ((-value, part) for value, part in _larger(-first, -second, narrowest))
                else:
                    yield _smooth(node.function, first, second), narrowest


def _smooth(function: str, *operands: sympy.Expr) -> sympy.Expr:
    if function not in _SMOOTH:
        raise _UndecidedError
    result = _SMOOTH[function](*operands)
    too_high = (power.exp.is_Number and abs(power.exp) > _LARGEST_POWER for power in result.atoms(sympy.Pow))
    if result.has(sympy.nan, sympy.zoo) or any(too_high):
        raise _UndecidedError
    return result


def _larger(first: sympy.Expr, second: sympy.Expr, region: Region) -> Iterator[tuple[sympy.Expr, Region]]:
    if first == second or first is sympy.oo or second is -sympy.oo:
        yield first, region
    elif second is sympy.oo or first is -sympy.oo:
        yield second, region
    elif (gap := (first - second).expand()) == 0:
        yield first, region
    else:
        factors = sympy.Mul.make_args(sympy.factor_terms(gap))
        gap = sympy.Mul(*(factor for factor in factors if not factor.is_positive)).expand()
        for value, condition in ((first, gap), (second, -gap)):
            if _may_hold(region | {condition}):
                yield value, region | {condition}


def _may_hold(region: Region) -> bool:
    """Fourier–Motzkin elimination, with each monomial taken for a variable of its own."""
    rows = [dict(condition.as_coefficients_dict()) for condition in region]
    for monomial in {key for row in rows for key in row if key != 1}:
        above, below = ([row for row in rows if sign * row.get(monomial, 0) > 0] for sign in (1, -1))
        rows = [row for row in rows if row.get(monomial, 0) == 0] + [
            {key: up.get(key, 0) / up[monomial] - down.get(key, 0) / down[monomial] for key in up | down}
            for up, down in itertools.product(above, below)
        ]
        if len(rows) > _MOST_CONDITIONS:
            raise _UndecidedError
    return all(row.get(sympy.S.One, 0) > 0 for row in rows)


def _equal(first: sympy.Expr, second: sympy.Expr) -> bool:
    if first == second:
        return True
    first, second = (sympy.factor_terms(side.expand()).expand() for side in (first, second))
    return bool(first == second or sympy.cancel(first - second) == 0)
