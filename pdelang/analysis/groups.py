"""The value of a `group` setting."""

from __future__ import annotations

import math

import numpy as np
import sympy

from pdelang.analysis import arithmetic, limits, values, vocabulary
from pdelang.analysis.proof import show
from pdelang.analysis.scope import Scope
from pdelang.errors import SpecError
from pdelang.geometry import groups
from pdelang.grammar import syntax

_SHEAR = sympy.Matrix([[0, 1], [0, 0]])
_ENTRY = values.Quantity(
    "a generator's entry",
    f"0, or from {1 / limits.MAX_SCALE**2:g} to {limits.MAX_SCALE:g} in size",
    lambda entry: entry == 0 or 1 / limits.MAX_SCALE**2 <= math.fabs(entry) <= limits.MAX_SCALE,
    1,
)
_SPHERICAL = values.Quantity(
    "the dimension of SO", "3", lambda n: n == 3, 3, lambda n: ("for the turns of an image, use `SE(2)`",)
)


def read_group(scope: Scope, node: syntax.Expression, example: str, usual_dimension: int) -> groups.Group:
    chosen, inner = values.choice(scope, node, "group", vocabulary.GROUPS, example)
    if vocabulary.head(chosen) == "affine":
        return _read_affine(inner, values.arguments(chosen, ["generators"])["generators"])
    given = values.arguments(chosen, ["n"])
    family = vocabulary.head(chosen)
    allowed = _SPHERICAL if family == "SO" else values.count("a group's dimension", 3, usual_dimension)
    return groups.named_group(family, int(values.number(inner, given["n"], allowed)))


def _read_affine(scope: Scope, node: syntax.Expression) -> groups.Group:
    if values.is_unknown(scope, node, "[[[0, 1], [0, 0]]]"):
        return groups.affine_group([_SHEAR])
    items, inner = _items(scope, node, None)
    read = [_read_matrix(inner, item) for item in items]
    group = groups.affine_group([matrix for matrix, _ in read])
    if fault := _fault(group):
        if not any(assumed for _, assumed in read):
            raise SpecError(fault[0], node.span, fault[1:])
        return groups.affine_group([_SHEAR, sympy.eye(2)][: len(read)])
    return group


def _items(
    scope: Scope, node: syntax.Expression, count: int | None
) -> tuple[tuple[syntax.Expression, ...], Scope]:
    resolved, inner = scope.resolve(node)
    if (
        not isinstance(resolved, syntax.Items)
        or not resolved.items
        or count not in (None, len(resolved.items))
    ):
        notes = ("a shear is `affine(generators = [[[0, 1], [0, 0]]])`",)
        raise SpecError("the generators must be a list of 2 × 2 matrices", node.span, notes)
    if len(resolved.items) > 2:
        notes = ("no more than two 2 × 2 matrices commute and are independent",)
        raise SpecError(f"there are {len(resolved.items)} generators, and the limit is 2", node.span, notes)
    return resolved.items, inner


def _read_matrix(scope: Scope, node: syntax.Expression) -> tuple[sympy.Matrix, bool]:
    """The matrix, exact where it can be, and whether example values went into it."""
    if values.is_unknown(scope, node, "[[0, 1], [0, 0]]"):
        return _SHEAR, True
    rows, inner = _items(scope, node, 2)
    entries, assumed = [], False
    for row in rows:
        items, innermost = _items(inner, row, 2)
        for item in items:
            number, value = values.number(innermost, item, _ENTRY), innermost.value(item)
            entries.append(arithmetic.exact(float(number)) if value.free_symbols else value)
            assumed |= bool(value.free_symbols)
    return sympy.Matrix(2, 2, entries), assumed


def _fault(group: groups.Group) -> tuple[str, ...]:
    """A reason to refuse the generators, and its notes."""
    generators = group.linear_generators
    if zero := next((generator for generator in generators if not generator.matrix.any()), None):
        return f"{zero.name} is zero, so it moves nothing", "fix: remove it"
    if group.clash:
        a, b = (generator.linear for generator in group.clash)
        rows = ", ".join(f"[{', '.join(map(show, row))}]" for row in (a * b - b * a).tolist())
        return (
            f"the generators do not commute: M1·M2 - M2·M1 is [{rows}], not 0",
            "steps along one would then change with the steps taken along the other, and form no even grid",
            "fix: keep one of them, or pair it with the scaling [[1, 0], [0, 1]]",
        )
    directions = np.array([g.matrix.ravel() / np.abs(g.matrix).max() for g in generators])
    if np.linalg.matrix_rank(directions, tol=1e-9) < len(generators):
        return "one generator is a multiple of the other, so both make the same motion", "fix: remove one"
    return ()
