"""Invariant vector fields and metrics, solved for at the origin.

A tensor at the origin extends to an invariant field exactly when the stabiliser leaves it alone.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import sympy

from pdelang.geometry.groups import Symmetry
from pdelang.geometry.spaces import Space


@functools.cache
def stabiliser(space: Space) -> tuple[Symmetry, ...]:
    """The generators and mirrors that fix the origin. The others move it in independent directions."""
    fixing = (
        generator
        for generator in space.group.generators
        if all(space.at_origin(rate) == 0 for rate in space.field(generator))
    )
    return (*fixing, *space.group.mirrors)


@functools.cache
def invariant_members(space: Space, basis: tuple[sympy.Expr, ...]) -> tuple[sympy.Expr, ...]:
    """A basis of the invariant combinations of `basis`, which is written in the frame or the coframe."""
    equations: list[list[sympy.Expr]] = []
    for symmetry in stabiliser(space):
        changes = [space.at_origin(space.change(member, symmetry)).expand() for member in basis]
        tables = [change.as_coefficients_dict(*space.frame, *space.coframe) for change in changes]
        equations += [[table.get(monomial, 0) for table in tables] for monomial in set().union(*tables)]
    if not equations:
        return basis
    solutions = sympy.Matrix(equations).nullspace()
    members = [(solution * sympy.sign(next(iter(solution.values())))).dot(basis) for solution in solutions]
    # Directions that the stabiliser leaves alone come first: on M3, the main one before the lateral pair.
    return tuple(sorted(members, key=lambda member: len(sympy.Add.make_args(member))))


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
