"""Vector fields inside an expression: gradients, their multiples, and their norms and divergences."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from pdelang.analysis.builder import Builder, Value
from pdelang.analysis.calculus import Cometric, Divergence, Inner, Jet, Transport
from pdelang.errors import SpecError
from pdelang.grammar import syntax
from pdelang.ir.graph import Apply

Matrix: TypeAlias = list[list[Value]]
# A trained square is at least this, so that its reciprocal and that one's slope fit float32.
SMALLEST_SQUARE = 1e-16


@dataclass(frozen=True)
class Metric:
    """`gram` is 0 in the forbidden directions."""

    gram: Matrix
    cometric: Cometric
    forbidden: tuple[int, ...]


@dataclass(frozen=True)
class Gradient:
    field: Value
    cometric: Cometric


@dataclass(frozen=True)
class Part:
    """factor / divisor times a gradient, or times an invariant vector with these components."""

    direction: Gradient | tuple[Value, ...]
    factor: Value
    divisor: Value


Vector: TypeAlias = tuple[Part, ...]


def inverse(builder: Builder, matrix: Matrix, skipped: Sequence[int] = ()) -> Matrix:
    """Of a positive definite matrix, by Gauss–Jordan elimination. Skipped rows and columns stay 0."""
    rows, kept = [list(row) for row in matrix], [i for i in range(len(matrix)) if i not in skipped]
    for k in kept:
        pivot = rows[k][k]
        reciprocal = builder.one / (pivot if pivot.known else builder.apply("max", pivot, SMALLEST_SQUARE))
        column = [row[k] for row in rows]
        for i, j in itertools.combinations_with_replacement(kept, 2):
            if k not in (i, j):
                entry = rows[i][j] - column[i] * reciprocal * column[j]
            else:
                entry = -reciprocal if i == j else column[i + j - k] * reciprocal
            rows[i][j] = rows[j][i] = entry
    return [[-entry for entry in row] for row in rows]


def divergence(builder: Builder, vector: Vector, metric: Metric, place: syntax.Node) -> Value:
    """The volumes of invariant metrics differ by a constant, so the metric only says what is forbidden."""
    _check_allowed(builder, vector, metric, place)
    total = builder.zero
    for part in vector:
        if isinstance(part.direction, Gradient):
            (outer, factor), (below, divisor) = _separated(part.factor), _separated(part.divisor)
            operands = (part.direction.field.index, factor.index, divisor.index)
            total += outer / below * builder.add(Divergence(operands, part.direction.cometric))
        else:
            total += builder.add(Transport(tuple(c.index for c in _components(builder, (part,)))))
    return total


def dot(builder: Builder, left: Vector, right: Vector, metric: Metric, place: syntax.Node) -> Value:
    _check_allowed(builder, left + right, metric, place)
    gradients = [part.direction for part in left + right if isinstance(part.direction, Gradient)]
    cometrics = {gradient.cometric for gradient in gradients}
    if any(cometric.coherence is not None for cometric in cometrics):
        raise SpecError("a gradient with `coherence` can only go into `div`", place.span)
    own = len(cometrics) == 1 and replace(gradients[0].cometric, gauge=None) == metric.cometric
    if own and len(gradients) == len(left + right):
        total = builder.zero
        for a, b in itertools.product(left, right):
            fields = sorted(p.direction.field.index for p in (a, b) if isinstance(p.direction, Gradient))
            inner = builder.add(Inner(tuple(fields), gradients[0].cometric))
            total += (a.factor / a.divisor) * (b.factor / b.divisor) * inner
        return total
    if any(cometric.gauge for cometric in cometrics):
        message = "a gradient in a gauge frame can only be measured by its own metric, against its own kind"
        raise SpecError(message, place.span)
    a_components, b_components = _components(builder, left), _components(builder, right)
    return builder.total(
        metric.gram[i][j] * (a * b) for i, a in enumerate(a_components) for j, b in enumerate(b_components)
    )


def norm(builder: Builder, square: Value, eps: Value) -> Value:
    if not eps.equals(0):
        floor = eps * eps if eps.known else builder.apply("max", eps * eps, SMALLEST_SQUARE)
        # Rounding can take a sum of several products below zero.
        square = square if isinstance(square.node, Inner) else builder.apply("max", square, 0.0)
        return builder.apply("sqrt", square + floor)
    # The slope at the zero vector is 0, as for `abs`.
    tiny = SMALLEST_SQUARE**2
    root = builder.apply("sqrt", builder.apply("if_less", square, tiny, 1.0, square))
    return builder.apply("if_less", square, tiny, 0.0, root)


def _separated(value: Value) -> tuple[Value, Value]:
    """The factor that is the same everywhere, and the rest."""
    builder, node = value.builder, value.node
    if not value.varies:
        return value, builder.one
    if isinstance(node, Apply) and node.function in ("mul", "div"):
        a, b = (Value(builder, index) for index in node.operands)
        if not (a.varies and b.varies):
            steady, rest = zip(_separated(a), _separated(b), strict=True)
            return builder.apply(node.function, *steady), builder.apply(node.function, *rest)
    return builder.one, value


def _components(builder: Builder, vector: Vector) -> list[Value]:
    columns = []
    for part in vector:
        components = part.direction
        if isinstance(components, Gradient):
            field, rows = components.field.index, components.cometric.entries
            units = [tuple(int(i == j) for j in range(len(rows))) for i in range(len(rows))]
            slopes = [builder.add(Jet((field,), unit)) for unit in units]
            components = tuple(
                builder.total(Value(builder, entry) * slope for entry, slope in zip(row, slopes, strict=True))
                for row in rows
            )
        columns.append([part.factor / part.divisor * component for component in components])
    return [builder.total(row) for row in zip(*columns, strict=True)]


def _check_allowed(builder: Builder, vector: Vector, metric: Metric, place: syntax.Node) -> None:
    for i in metric.forbidden:
        if not _components(builder, vector)[i].equals(0):
            raise SpecError(f"this vector has a part along A{i + 1}, which the metric forbids", place.span)
