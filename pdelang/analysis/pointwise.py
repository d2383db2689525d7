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
    for part in syntax.walk(node):
        # Evaluating a call of anything but a pointwise function refuses it, with suggestions.
        if not _is_operation(part) and scope.value(part, space).has(*space.vectors, *space.covectors):
            raise SpecError(
                f"expected a number or a field, but `{part.text}` is a vector or a form", part.span
            )
    if any(part.text in space.symbols for part in syntax.walk(node)):
        return _without_coordinates(node, fields, scope, space)

    # Built straight from the syntax: sympy would rewrite u - u or 0*u, and lose their NaNs.
    def build(part: syntax.Expression) -> Expression:
        if isinstance(part, syntax.Name) and part.text in fields:
            return Input(fields.index(part.text))
        varies = any(
            leaf.text in fields or leaf.text in scope.ledger.trainables for leaf in syntax.walk(part)
        )
        if varies and isinstance(part, syntax.Operation | syntax.Call):
            return chain(arithmetic.function_of(part), *map(build, syntax.children(part)))
        return scope.ledger.freeze(scope.value(part, space), part)

    return build(node)


def _is_operation(node: syntax.Expression) -> bool:
    is_function = isinstance(node, syntax.Call) and node.function.text in arithmetic.FUNCTIONS
    return is_function or isinstance(node, syntax.Operation)


def _without_coordinates(
    node: syntax.Expression, fields: tuple[str, ...], scope: Scope, space: Space
) -> Expression:
    value = scope.value(node, space)
    fix = "remove the coordinates: a pointwise step must act in the same way at every point"
    proof.prove_invariant(value, space, "this expression", node, fix)
    inputs = {sympy.Symbol(name, real=True): Input(index) for index, name in enumerate(fields)}
    return scope.ledger.freeze(space.at_origin(value), node, inputs)
