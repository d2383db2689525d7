"""Names, and the symbolic value of an expression."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import sympy

from pdelang.analysis import arithmetic, vocabulary
from pdelang.analysis.ledger import Ledger
from pdelang.analysis.limits import MAX_NAMES
from pdelang.errors import SpecError
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing, suggestion
from pdelang.ir.algebra import Algebra

_CONSTANTS = {"pi": sympy.pi, "inf": sympy.oo}


@dataclass(frozen=True)
class Alias:
    """A const or a given argument. It stays syntax, because `log(10)` means what its position expects."""

    name: syntax.Name
    node: syntax.Expression
    scope: Scope

    @functools.cached_property
    def value(self) -> sympy.Expr:
        return self.scope.value(self.node)


@dataclass(frozen=True)
class Variable:
    """A param, a field, or an argument that has no value yet."""

    name: syntax.Name
    symbol: sympy.Symbol


@dataclass(frozen=True)
class Tensor:
    """A vector or a metric. Its value depends on the space of the step that uses it."""

    name: syntax.Name
    kind: str
    on: Callable[[Space], sympy.Expr]


@dataclass(frozen=True)
class Defined:
    """A `term`, with the names that its body sees."""

    name: syntax.Name
    definition: syntax.Definition
    scope: Scope


@dataclass(frozen=True)
class NamedSemiring:
    name: syntax.Name
    algebra: Algebra


Binding: TypeAlias = Alias | Variable | Tensor | Defined | NamedSemiring


@dataclass(frozen=True)
class Scope:
    names: Mapping[str, Binding]
    ledger: Ledger

    def bind(self, binding: Binding, *, shadowing: bool = False) -> Scope:
        name = binding.name
        if name.text in vocabulary.RESERVED:
            raise SpecError(f"the name `{name.text}` is reserved", name.span)
        if name.text in self.names and not shadowing:
            line = self.names[name.text].name.span.line
            raise SpecError(f"`{name.text}` is already defined, on line {line}", name.span)
        if len(self.names) >= MAX_NAMES:
            raise SpecError(f"more names are in scope than the limit of {MAX_NAMES}", name.span)
        return Scope({**self.names, name.text: binding}, self.ledger)

    def check_reserved(self, space: Space) -> None:
        for word in space.symbols:
            if word in self.names:
                raise SpecError(
                    f"the name `{word}` is reserved on {space.name}",
                    self.names[word].name.span,
                    (f"its coordinates, frames and differentials are {listing(space.symbols)}",),
                )

    def resolve(self, node: syntax.Expression) -> tuple[syntax.Expression, Scope]:
        """The syntax that a const or an argument stands for."""
        scope = self
        while isinstance(node, syntax.Name) and isinstance(alias := scope.names.get(node.text), Alias):
            node, scope = alias.node, alias.scope
        return node, scope

    def value(self, node: syntax.Expression, space: Space | None = None) -> sympy.Expr:
        """A number, or on a space also a coefficient, a vector field or a form."""
        match node:
            case syntax.Number():
                return arithmetic.literal(node)
            case syntax.Name():
                return self._look_up(node, space)
            case syntax.Items():
                raise SpecError("expected a number, not a list", node.span)
            case syntax.Call() if node.function.text not in arithmetic.FUNCTIONS:
                raise self._unknown_function(node, space)
        return arithmetic.apply(node, [self.value(child, space) for child in syntax.children(node)])

    def _look_up(self, node: syntax.Name, space: Space | None) -> sympy.Expr:
        word = node.text
        match self.names.get(word):
            case Alias() as alias:
                return alias.value
            case Variable() as variable:
                return variable.symbol
            case NamedSemiring():
                raise SpecError(f"expected a number, but `{word}` is a semiring", node.span)
            case Tensor() as tensor:
                if space is None:
                    raise SpecError(f"expected a number, but `{word}` is a {tensor.kind}", node.span)
                return tensor.on(space)
            case Defined():
                raise SpecError(f"`{word}` is a term, and needs its arguments", node.span)
        known = _CONSTANTS | (space.symbols if space else {})
        if word in known:
            return known[word]
        if word in vocabulary.RESERVED:
            raise SpecError(f"expected a number, not `{word}`", node.span)
        notes = suggestion(word, [*self.names, *known, "invariant", *vocabulary.METRIC_FAMILIES])
        if space and space.symbols:
            notes += (f"here the field is on {space.name}, which has {listing(space.symbols)}",)
        raise SpecError(f"unknown name `{word}`", node.span, notes)

    def _unknown_function(self, node: syntax.Call, space: Space | None) -> SpecError:
        word = node.function.text
        terms = (*vocabulary.TERMS, *vocabulary.FLOWS, *vocabulary.OPERATORS)
        is_derivative = isinstance(self.names.get(word), Tensor | Defined) or (
            space and word in space.symbols
        )
        if is_derivative or word in (*terms, *vocabulary.STEPS, *vocabulary.METRIC_FAMILIES, "uniform"):
            return SpecError(f"`{word}(...)` cannot be part of this expression", node.span)
        error = vocabulary.unknown_word("function", word, node.function, arithmetic.FUNCTIONS)
        others = suggestion(word, (*terms, *vocabulary.METRIC_FAMILIES, "uniform"))
        return SpecError(error.message, error.span, (*others, *error.notes))
