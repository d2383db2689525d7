"""The arguments of `grad`, `div`, `dot` and `norm`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from pdelang.analysis import declarations, values, vectors
from pdelang.analysis.builder import Value
from pdelang.analysis.calculus import Cometric, Gauge
from pdelang.analysis.scope import Scope
from pdelang.errors import SpecError
from pdelang.expression import Input
from pdelang.geometry.invariants import gram_matrix
from pdelang.geometry.polynomials import vanishes
from pdelang.grammar import syntax

if TYPE_CHECKING:
    from pdelang.analysis.formulas import FormulaReader

_SMOOTHING = values.Quantity("a smoothing scale", "from 0 to 1000", lambda scale: 0 <= scale <= 1000, 1)


def positive(reader: FormulaReader, node: syntax.Expression, scope: Scope, name: str) -> Value:
    """A positive constant, or anything that depends on a parameter or a field."""
    value = reader.scalar(node, scope)
    if isinstance(value.known, float) and not 1e-8 <= value.known <= 1e12:
        raise SpecError(f"`{name}` must be positive, from 1e-08 to 1e+12, not {value.known:g}", node.span)
    return value


def _metric(reader: FormulaReader, node: syntax.Expression, scope: Scope) -> vectors.Metric:
    chosen, inner = scope.resolve(node)
    space, builder = reader.space, reader.builder
    form = declarations.tensor("metric", chosen, inner, space)
    gram = gram_matrix(form, space.coframe)
    forbidden = tuple(i for i in range(gram.rows) if gram[i, i].has(declarations.INFINITE))
    if len(forbidden) == gram.rows:
        raise SpecError("this metric forbids every direction, so the term would do nothing", node.span)
    entries = [[builder.zero] * gram.rows for _ in range(gram.rows)]
    for i, j in itertools.product(range(gram.rows), repeat=2):
        if i != j and gram[i, j].has(declarations.INFINITE):
            raise SpecError("`inf` can only forbid directions of the frame", node.span)
        if i not in forbidden and j not in forbidden and not vanishes(gram[i, j]):
            entries[i][j] = builder.expression(scope.ledger.freeze(gram[i, j], node))
    inverse = vectors.inverse(builder, entries, forbidden)
    return vectors.Metric(entries, Cometric(tuple(tuple(e.index for e in row) for row in inverse)), forbidden)


def _grad(reader: FormulaReader, node: syntax.Call, scope: Scope) -> vectors.Vector:
    given = values.arguments(node, ["f", "G"], ["frame", "coherence"])
    field, metric = reader.scalar(given["f"], scope), _metric(reader, given["G"], scope)
    if not field.varies:
        raise SpecError(f"`{given['f'].text}` is constant, so its gradient is zero", given["f"].span)
    cometric = metric.cometric
    for option in ("frame", "coherence"):
        chosen, inner = scope.resolve(given.get(option, node))
        if option not in given or chosen.text == "none":
            continue
        if reader.space.kind != "M":
            raise SpecError(f"`{option}` needs the space M2 or M3, not {reader.space.name}", chosen.span)
        if any(not e.equals(0) for i, row in enumerate(metric.gram) for j, e in enumerate(row) if i != j):
            raise SpecError(f"`{option}` needs a diagonal metric", chosen.span)
        if option == "frame":
            cometric = replace(cometric, gauge=_gauge(reader, chosen, inner, field, metric))
        else:
            cometric = replace(cometric, coherence=positive(reader, chosen, inner, option).index)
    return (vectors.Part(vectors.Gradient(field, cometric), reader.builder.one, reader.builder.one),)


def _gauge(
    reader: FormulaReader, node: syntax.Expression, scope: Scope, field: Value, metric: vectors.Metric
) -> Gauge | None:
    if values.is_unknown(scope, node, "none"):
        return None
    chosen, inner = values.choice(scope, node, "frame", ("gauge", "none"), "none")
    given = values.arguments(chosen, ["spatial", "angular"])
    if not isinstance(field.node, Input):
        raise SpecError("a gauge frame is fitted to a named field", node.span, ("name it with `let`",))
    lateral = (1,) if reader.space.group.dimensions == 2 else (0, 1)
    if set(metric.forbidden) - set(lateral):
        raise SpecError("with a gauge frame, only the lateral weight can be `inf`", node.span)
    return Gauge(
        field.node.index, *(values.number(inner, given[n], _SMOOTHING) for n in ("spatial", "angular"))
    )


def _div(reader: FormulaReader, node: syntax.Call, scope: Scope) -> Value:
    given = values.arguments(node, ["v", "G"])
    vector = reader.vector(given["v"], scope)
    return vectors.divergence(reader.builder, vector, _metric(reader, given["G"], scope), node)


def _dot(reader: FormulaReader, node: syntax.Call, scope: Scope) -> Value:
    given = values.arguments(node, ["v", "w", "G"])
    left, right = reader.vector(given["v"], scope), reader.vector(given["w"], scope)
    return vectors.dot(reader.builder, left, right, _metric(reader, given["G"], scope), node)


def _norm(reader: FormulaReader, node: syntax.Call, scope: Scope) -> Value:
    given = values.arguments(node, ["v", "G"], ["eps"])
    vector = reader.vector(given["v"], scope)
    square = vectors.dot(reader.builder, vector, vector, _metric(reader, given["G"], scope), node)
    eps = reader.scalar(given["eps"], scope) if "eps" in given else reader.builder.zero
    return vectors.norm(reader.builder, square, eps)


OPERATORS: dict[str, Callable[[FormulaReader, syntax.Call, Scope], Value | vectors.Vector]] = {
    "grad": _grad,
    "div": _div,
    "dot": _dot,
    "norm": _norm,
}
