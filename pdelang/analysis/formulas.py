"""Expressions with derivatives, read into a graph and proved invariant.

What is built from invariant parts is invariant. Anything else stays symbolic until the whole can be proved.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeAlias

import sympy

from pdelang.analysis import arithmetic, declarations, library, proof, values, vocabulary
from pdelang.analysis.builder import Builder, Value
from pdelang.analysis.calculus import Formula
from pdelang.analysis.jets import JetSpace
from pdelang.analysis.ledger import Channels, Ledger
from pdelang.analysis.limits import MAX_NODES
from pdelang.analysis.operators import OPERATORS, positive
from pdelang.analysis.scope import Alias, Binding, Defined, Scope, Tensor, Variable
from pdelang.analysis.vectors import Part, Vector
from pdelang.errors import EquivarianceError, SpecError
from pdelang.expression import Entry, Input
from pdelang.geometry.grids import Grid
from pdelang.geometry.polynomials import vanishes
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax

_MAX_PARTS = 16
_FIX = "use `grad`, `div`, `norm` and `laplacian` with an invariant metric, or an invariant vector field"


@dataclass(frozen=True)
class _Scalar:
    symbolic: sympy.Expr
    invariant: bool


_Reading: TypeAlias = _Scalar | Vector


def has_derivatives(node: syntax.Expression, scope: Scope, space: Space) -> bool:
    """Whether a pointwise step cannot express it."""
    words = {part.function.text for part in syntax.walk(node) if isinstance(part, syntax.Call)}
    callable_names = (name for name, binding in scope.names.items() if isinstance(binding, Tensor | Defined))
    return not words.isdisjoint([*vocabulary.OPERATORS, *vocabulary.FLOWS, *space.symbols, *callable_names])


class FormulaReader:
    """Reads the expressions of one step. `inputs` grows by each of `fields` that they read."""

    def __init__(self, ledger: Ledger, grid: Grid, fields: Collection[str], inputs: list[str]) -> None:
        self.ledger, self.space, self.fields, self.inputs = ledger, grid.space, fields, inputs
        self._is_sampled = grid.layout.dimensions > 0 and not grid.layout.pixels
        self.builder = Builder()
        # Holding the scope keeps its id from being used again.
        self._readings: dict[tuple[syntax.Expression, int], tuple[_Reading, Scope]] = {}

    @functools.cached_property
    def _jets(self) -> JetSpace:
        return JetSpace(self.space, self.builder, self.ledger)

    def formula(self, node: syntax.Expression, scope: Scope, channels: Channels) -> Formula:
        result = self.scalar(node, scope)
        if not self._is_sampled:
            hint = "`u = ...` takes pointwise functions on every space"
            raise SpecError(f"`du/dt` on {self.space.name} takes only named terms", node.span, (hint,))
        for entry in self.builder.nodes:
            if isinstance(entry, Entry):
                self.ledger.use(entry, channels, node)
        self.ledger.proved.append(f"the expression on line {node.span.line} is invariant on {self.space}")
        return Formula(node, node.text, tuple(self.builder.nodes), result.index, self.ledger.provisional)

    def scalar(self, node: syntax.Expression, scope: Scope) -> Value:
        return self._settle(self._scalar(node, scope), node)

    def vector(self, node: syntax.Expression, scope: Scope) -> Vector:
        reading = self._read(node, scope)
        if isinstance(reading, _Scalar):
            raise SpecError(f"expected a vector, such as `grad(u, G)`, but `{node.text}` is not", node.span)
        return reading

    def _scalar(self, node: syntax.Expression, scope: Scope) -> _Scalar:
        reading = self._read(node, scope)
        if not isinstance(reading, _Scalar):
            hint = "take its `div` or its `norm`; a `term` can name a vector"
            raise SpecError(
                f"expected a number or a field, but `{node.text}` is a vector", node.span, (hint,)
            )
        return reading

    def _settle(self, scalar: _Scalar, place: syntax.Node) -> Value:
        if not scalar.invariant:
            proof.prove_invariant(scalar.symbolic, self._jets, "this expression", place, _FIX)
        return self._jets.settle(scalar.symbolic, place)

    def _field(self, value: Value, name: str | None = None) -> _Scalar:
        return _Scalar(self._jets.symbol(value, name), True)

    def _read(self, node: syntax.Expression, scope: Scope) -> _Reading:
        node, scope = scope.resolve(node)
        if (key := (node, id(scope))) not in self._readings:
            if max(len(self._readings), len(self.builder.nodes)) > MAX_NODES:
                raise SpecError(
                    f"this expression is too large: the limit is {MAX_NODES} operations", node.span
                )
            self._readings[key] = self._evaluate(node, scope), scope
        return self._readings[key][0]

    def _evaluate(self, node: syntax.Expression, scope: Scope) -> _Reading:
        if isinstance(node, syntax.Call) and node.function.text not in arithmetic.FUNCTIONS:
            return self._call(node, scope)
        if isinstance(node, syntax.Operation | syntax.Call):
            return self._arithmetic(node, [self._read(child, scope) for child in syntax.children(node)])
        word = node.text
        # `u` and the results of named terms are not in the scope, and a term's body sees no `let`.
        if word in self.fields and (
            isinstance(scope.names.get(word), Variable) or word == "u" or "." in word
        ):
            if word not in self.inputs:
                self.inputs.append(word)
            return self._field(self.builder.add(Input(self.inputs.index(word))), word)
        value = scope.value(node, self.space)
        if value.has(*self.space.covectors):
            raise SpecError(f"expected a number, a field or a vector, but `{word}` is a form", node.span)
        if not value.has(*self.space.vectors):
            return _Scalar(value, not value.has(*self.space.coordinates))
        vector = declarations.tensor("vector", node, scope, self.space)
        components = (
            self.builder.expression(self.ledger.freeze(vector.diff(a), node)) for a in self.space.frame
        )
        return (Part(tuple(components), self.builder.one, self.builder.one),)

    def _arithmetic(self, node: syntax.Operation | syntax.Call, operands: list[_Reading]) -> _Reading:
        function, scalars = arithmetic.function_of(node), [o for o in operands if isinstance(o, _Scalar)]
        if len(scalars) < len(operands):
            return self._vector_arithmetic(node, function, operands)
        invariant = all(scalar.invariant for scalar in scalars)
        if not invariant or not any(self._jets.jets_in(scalar.symbolic) for scalar in scalars):
            return _Scalar(arithmetic.apply(node, [scalar.symbolic for scalar in scalars]), invariant)
        result, *others = (self._settle(scalar, node) for scalar in scalars)
        for other in others:
            result = self.builder.apply(function, result, other)
        return self._field(result if others else self.builder.apply(function, result))

    def _vector_arithmetic(self, node: syntax.Node, function: str, operands: list[_Reading]) -> Vector:
        match function, operands:
            case "add" | "sub", [tuple() as a, tuple() as b]:
                if len(a + b) > _MAX_PARTS:
                    raise SpecError(f"this vector has more terms than the limit of {_MAX_PARTS}", node.span)
                return a + (b if function == "add" else self._vector_arithmetic(node, "neg", [b]))
            case "neg", [tuple() as a]:
                return tuple(replace(part, factor=-part.factor) for part in a)
            case ("mul", [tuple() as a, _Scalar() as s]) | ("mul", [_Scalar() as s, tuple() as a]):
                return tuple(replace(part, factor=part.factor * self._settle(s, node)) for part in a)
            case "div", [tuple() as a, _Scalar() as s]:
                return tuple(replace(part, divisor=part.divisor * self._settle(s, node)) for part in a)
        hint = "vectors can be added, and multiplied or divided by a number or a field; see also `dot`"
        raise SpecError("this arithmetic on a vector has no meaning", node.span, (hint,))

    def _call(self, node: syntax.Call, scope: Scope) -> _Reading:
        word = node.function.text
        if isinstance(defined := scope.names.get(word), Defined):
            return self._expand(node, scope, defined.definition, defined.scope)
        known = (*vocabulary.OPERATORS, *vocabulary.FLOWS, *self.space.symbols, *scope.names)
        if word in vocabulary.TERMS:
            hint = f"name its result first, as in `let v = {node.text}`, or add it in `du/dt`"
            raise SpecError(f"`{word}(...)` cannot be part of this expression", node.span, (hint,))
        if word not in known:
            defined_here = (name for name, binding in scope.names.items() if isinstance(binding, Defined))
            words = (*vocabulary.TERMS, *vocabulary.FLOWS, *defined_here, *vocabulary.OPERATORS)
            raise vocabulary.unknown_word("term", word, node.function, (*words, *arithmetic.FUNCTIONS))
        if not self._is_sampled or self.space.kind == "principal":
            raise SpecError(f"derivatives need the space Rⁿ, M2 or M3, not {self.space.name}", node.span)
        if word in scope.names or word in self.space.symbols:
            return self._derivative(node, scope)
        if word in OPERATORS:
            result = OPERATORS[word](self, node, scope)
            return self._field(result) if isinstance(result, Value) else result
        try:
            return self._expand(
                node, scope, library.definitions()[word], Scope({}, self.ledger), library.POSITIVE
            )
        except SpecError as error:
            if error.span.file != library.FILE:
                raise
            raise type(error)(error.message, node.span, error.notes) from None

    def _expand(
        self,
        node: syntax.Call,
        scope: Scope,
        term: syntax.Definition,
        home: Scope,
        checked: Collection[str] = (),
    ) -> _Reading:
        required = [parameter.name.text for parameter in term.parameters if not parameter.default]
        given = values.arguments(node, required, [p.name.text for p in term.parameters if p.default])
        names: dict[str, Binding] = dict(home.names)
        for parameter in term.parameters:
            word = parameter.name.text
            if word in checked:
                positive(self, given[word], scope, word)
            if word in given:
                chosen, inner = scope.resolve(given[word])
                tensor = inner.names.get(chosen.text)
                names[word] = tensor if isinstance(tensor, Tensor) else Alias(parameter.name, chosen, inner)
            elif parameter.default:
                names[word] = Alias(parameter.name, parameter.default, Scope(dict(names), self.ledger))
        return self._read(term.value, Scope(names, self.ledger))

    def _derivative(self, node: syntax.Call, scope: Scope) -> _Scalar:
        name, inner = scope.resolve(node.function)
        vector = inner.value(name, self.space)
        declarations.check_degree("vector", vector, node.function, self.space)
        argument = values.arguments(node, ["f"])["f"]
        operand = self._scalar(argument, scope)
        jets = self._jets.jets_in(operand.symbolic)
        if not operand.invariant and any(operand.symbolic.diff(jet).has(*jets) for jet in jets):
            # Differences of the whole are better than the chain rule, where the whole is a scalar field.
            with contextlib.suppress(EquivarianceError):
                operand = self._field(self._settle(operand, argument))
        invariant = all(vanishes(self.space.change(vector, g)) for g in self.space.group.symmetries)
        return _Scalar(self._jets.along(vector, operand.symbolic, node), invariant and operand.invariant)
