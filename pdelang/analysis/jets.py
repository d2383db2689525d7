"""A space with symbols for fields and their partial derivatives, on which the group acts by prolongation.

That proves `d_x(d_x(u)) + d_y(d_y(u))` invariant under rotations, though neither term is.
"""

from __future__ import annotations

import math

import sympy

from pdelang.analysis.builder import Builder, Value
from pdelang.analysis.calculus import Jet
from pdelang.analysis.ledger import Ledger
from pdelang.errors import SpecError
from pdelang.expression import Input
from pdelang.geometry.groups import Generator, Mirror, Symmetry
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax

MAX_ORDER = 4


class JetSpace(Space):
    def __init__(self, space: Space, builder: Builder, ledger: Ledger) -> None:
        super().__init__(space.group, space.kind)
        self._space, self._builder, self._ledger = space, builder, ledger
        self._names: dict[Value, str] = {}
        self._jets: dict[sympy.Symbol, tuple[Value, tuple[int, ...]]] = {}

    def symbol(self, field: Value, name: str | None = None) -> sympy.Symbol:
        """The symbol of an invariant field."""
        self._names.setdefault(field, name or f"<field {field.index}>")
        return self._jet(field, (0,) * len(self.coordinates))

    def jets_in(self, expression: sympy.Expr) -> list[sympy.Symbol]:
        return sorted(expression.free_symbols & self._jets.keys(), key=str)

    def along(self, vector: sympy.Expr, expression: sympy.Expr, place: syntax.Node) -> sympy.Expr:
        if any(sum(self._jets[jet][1]) >= MAX_ORDER for jet in self.jets_in(expression)):
            raise SpecError(f"this derivative's order exceeds the limit of {MAX_ORDER}", place.span)
        components = [self._space.in_coordinates(vector).diff(partial) for partial in self.partials]
        return sympy.Add(*(c * self._total(expression, i) for i, c in enumerate(components) if c != 0))

    def change(self, expression: sympy.Expr, symmetry: Symmetry) -> sympy.Expr:
        jets = self.jets_in(expression)
        if isinstance(symmetry, Mirror):
            signs = [1 if self._space.change(x, symmetry) == 0 else -1 for x in self.coordinates]
            flipped = expression.xreplace({j: j * math.prod(map(pow, signs, self._jets[j][1])) for j in jets})
            return self._space.change(flipped, symmetry) + flipped - expression
        rates = (self._rate(*self._jets[jet], symmetry) * expression.diff(jet) for jet in jets)
        return sympy.Add(self._space.change(expression, symmetry), *rates)

    def settle(self, expression: sympy.Expr, place: syntax.Node) -> Value:
        """An invariant expression as a node. It is the same everywhere as at the origin, in the frame."""
        expression = self._space.at_origin(expression)
        if expression.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo):
            raise SpecError(f"`{place.text}` is not finite", place.span)
        jets, values = self.jets_in(expression), []
        for field, orders in map(self._jets.__getitem__, jets):
            if self.group.clash and sum(orders[self.group.dimensions :]) > 1:
                hint = "use `laplacian`, with `inf` for the metric's spatial weights"
                raise SpecError("on M3, an angular derivative cannot be taken twice", place.span, (hint,))
            values.append(self._builder.add(Jet((field.index,), orders)) if any(orders) else field)
        frozen = self._ledger.freeze(expression, place, {jet: Input(i) for i, jet in enumerate(jets)})
        return self._builder.expression(frozen, values)

    def _jet(self, field: Value, orders: tuple[int, ...]) -> sympy.Symbol:
        name = self._names[field]
        for partial, order in zip(self.partials, orders, strict=True):
            name = f"{partial}(" * order + name + ")" * order
        symbol = sympy.Symbol(name, real=True)
        self._jets[symbol] = field, orders
        return symbol

    def _total(self, expression: sympy.Expr, axis: int) -> sympy.Expr:
        """The derivative along a coordinate, through the fields too."""
        result = expression.diff(self.coordinates[axis])
        for jet in self.jets_in(expression):
            field, orders = self._jets[jet]
            result += expression.diff(jet) * self._jet(field, _raised(orders, axis, 1))
        return result

    def _rate(self, field: Value, orders: tuple[int, ...], generator: Generator) -> sympy.Expr:
        """How a derivative changes when its field is carried along the generator."""
        if not any(orders):
            return sympy.S.Zero
        axis = next(axis for axis, order in enumerate(orders) if order)
        lower = _raised(orders, axis, -1)
        turning = (
            sympy.diff(speed, self.coordinates[axis]) * self._jet(field, _raised(lower, other, 1))
            for other, speed in enumerate(self._space.field(generator))
        )
        return self._total(self._rate(field, lower, generator), axis) - sympy.Add(*turning)


def _raised(orders: tuple[int, ...], axis: int, amount: int) -> tuple[int, ...]:
    return tuple(order + amount * (i == axis) for i, order in enumerate(orders))
