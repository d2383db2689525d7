"""The expression of `u = ...` or `let v = ...`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import sympy

from pdelang.analysis import arithmetic, proof
from pdelang.analysis.freezing import chain
from pdelang.analysis.scope import Scope, Variable
from pdelang.errors import SpecError
from pdelang.expression import Expression, Input
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax


def substitute(node: syntax.Expression, fields: Mapping[syntax.Expression, str]) -> syntax.Expression:
    """The expression with some of its nodes replaced by the names of fields."""
    if node in fields:
        return syntax.Name(node.span, fields[node])
    if isinstance(node, syntax.Operation):
        return replace(node, operands=tuple(substitute(operand, fields) for operand in node.operands))
    if isinstance(node, syntax.Call):
        return replace(
            node, arguments=tuple(replace(a, value=substitute(a.value, fields)) for a in node.arguments)
        )
    return node


def pointwise(node: syntax.Expression, fields: tuple[str, ...], scope: Scope, space: Space) -> Expression:
    """The frozen expression, in which `Input(i)` is the i-th of `fields`."""
    variables = {
        name: Variable(syntax.Name(node.span, name), sympy.Symbol(name, real=True)) for name in fields
    }
    scope = Scope({**scope.names, **variables}, scope.ledger)
    names = [part for part in syntax.walk(node) if isinstance(part, syntax.Name)]
    for name in names:
        if name.text not in fields and scope.value(name, space).has(*space.vectors, *space.covectors):
            raise SpecError(
                f"expected a number or a field, but `{name.text}` is a vector or a form", name.span
            )
    if any(name.text in space.symbols for name in names):
        return _without_coordinates(node, fields, scope, space)

    # Built straight from the syntax: sympy would rewrite u - u or 0*u, and lose their NaNs.
    def build(part: syntax.Expression) -> Expression:
        if isinstance(part, syntax.Name) and part.text in fields:
            return Input(fields.index(part.text))
        is_function = isinstance(part, syntax.Call) and part.function.text in arithmetic.FUNCTIONS
        if isinstance(part, syntax.Operation | syntax.Call) and (
            is_function or isinstance(part, syntax.Operation)
        ):
            varying = (
                leaf.text in fields or leaf.text in scope.ledger.trainables for leaf in syntax.walk(part)
            )
            if any(varying):
                return chain(arithmetic.function_of(part), *map(build, syntax.children(part)))
        return scope.ledger.freeze(scope.value(part, space), part)

    return build(node)


def _without_coordinates(
    node: syntax.Expression, fields: tuple[str, ...], scope: Scope, space: Space
) -> Expression:
    value = scope.value(node, space)
    fix = "remove the coordinates: a pointwise step must act in the same way at every point"
    proof.prove_invariant(value, space, "this expression", node, fix)
    inputs = {sympy.Symbol(name, real=True): Input(index) for index, name in enumerate(fields)}
    return scope.ledger.freeze(space.at_origin(value), node, inputs)
