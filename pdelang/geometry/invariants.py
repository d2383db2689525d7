"""Invariant vector fields and metrics, solved for at the origin.

A tensor at the origin extends to an invariant field exactly when the stabiliser leaves it alone.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import sympy

from pdelang.geometry.groups import Generator
from pdelang.geometry.spaces import Space


@functools.cache
def stabiliser(space: Space) -> tuple[Generator, ...]:
    """The generators that fix the origin. The others move it in independent directions."""
    return tuple(
        generator
        for generator in space.group.generators
        if all(space.at_origin(rate) == 0 for rate in space.field(generator))
    )


@functools.cache
def invariant_members(space: Space, basis: tuple[sympy.Expr, ...]) -> tuple[sympy.Expr, ...]:
    """A basis of the invariant combinations of `basis`, which is written in the frame or the coframe."""
    equations: list[list[sympy.Expr]] = []
    for generator in stabiliser(space):
        changes = [space.at_origin(space.lie_derivative(member, generator)).expand() for member in basis]
        tables = [change.as_coefficients_dict() for change in changes]
        equations += [[table.get(monomial, 0) for table in tables] for monomial in set().union(*tables)]
    if not equations:
        return basis
    return tuple(solution.dot(basis) for solution in sympy.Matrix(equations).nullspace())


def family_basis(space: Space, family: str) -> tuple[sympy.Expr, ...]:
    """What spans a family of vector fields (`invariant`) or of metrics, before invariance is asked for."""
    squares = tuple(form**2 for form in space.coframe)
    products = tuple(a * b for a, b in itertools.combinations(space.coframe, 2))
    return {
        "invariant": space.frame,
        "isotropic": (sympy.Add(*squares),),
        "diagonal": squares,
        "full": squares + products,
    }[family]


def gram_matrix(form: sympy.Expr, basis: Sequence[sympy.Symbol]) -> sympy.ImmutableMatrix:
    return sympy.ImmutableMatrix([[(form.diff(a) / 2).diff(b) for b in basis] for a in basis])
