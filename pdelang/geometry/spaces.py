"""A group's action on a space, in symbols.

A scalar is an expression in the coordinates. A vector field is linear in `d_x`... or the frame `A1`...,
and a metric is quadratic in `dx`... or the coframe `omega1`..., so one Lie derivative serves all three.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import sympy

from pdelang.geometry.groups import AXES, Generator, Group
from pdelang.geometry.polynomials import normal_form


def _symbols(names: Iterable[str]) -> tuple[sympy.Symbol, ...]:
    return tuple(sympy.Symbol(name, real=True) for name in names)


def _derive(expression: sympy.Expr, rates: Mapping[sympy.Symbol, sympy.Expr]) -> sympy.Expr:
    moving = [symbol for symbol in expression.free_symbols if rates.get(symbol, 0) != 0]
    return sympy.Add(*(rates[symbol] * expression.diff(symbol) for symbol in moving))


class Space:
    """Rⁿ, or with `fibre` the points (x, exp(theta · fibre)) of the group. Build one with `space_of`."""

    def __init__(self, group: Group, fibre: Generator | None) -> None:
        self.group = group
        self.fibre = fibre
        self.name = f"{'M' if fibre else 'R'}{group.dimensions}"
        names = [*AXES[: group.dimensions], *(["theta"] if fibre else [])]
        self.coordinates = _symbols(names)
        self.partials = _symbols(f"d_{name}" for name in names)
        self.differentials = _symbols(f"d{name}" for name in names)
        self.frame = _symbols(f"A{i + 1}" for i in range(len(names)))
        self.coframe = _symbols(f"omega{i + 1}" for i in range(len(names)))
        self.vectors = (*self.partials, *self.frame)
        self.covectors = (*self.differentials, *self.coframe)
        self.symbols = {symbol.name: symbol for symbol in (*self.coordinates, *self.vectors, *self.covectors)}
        self.origin = dict.fromkeys(self.coordinates, sympy.S.Zero)

    def __str__(self) -> str:
        return f"{self.name} under {self.group.name}"

    @property
    def base(self) -> Space:
        return space_of(self.group, None)

    def turn(self, cosine: sympy.Expr, sine: sympy.Expr) -> sympy.Matrix:
        """exp(angle · fibre), given the angle's cosine and sine: the fibre's generator squares to −1."""
        identity = sympy.eye(self.group.dimensions)
        return cosine * identity + sine * self.fibre.linear if self.fibre else identity

    def exponential(self, velocity: Sequence[sympy.Expr]) -> tuple[sympy.Expr, ...]:
        """The coordinates of exp(Σ velocityᵢ Aᵢ), smooth where the rotation is zero."""
        if not self.fibre:
            return tuple(velocity)
        *linear, angle = velocity
        mean_turn = self.turn(sympy.sinc(angle), angle / 2 * sympy.sinc(angle / 2) ** 2)
        return (*(mean_turn * sympy.Matrix(linear)), angle)

    def field(self, generator: Generator) -> tuple[sympy.Expr, ...]:
        """The velocity of each coordinate under the generator."""
        position = sympy.Matrix(self.coordinates[: self.group.dimensions])
        along_fibre = [sympy.Integer(int(generator == self.fibre))] if self.fibre else []
        return (*(generator.linear * position + generator.shift), *along_fibre)

    def in_coordinates(self, expression: sympy.Expr) -> sympy.Expr:
        return expression.xreplace(self._frame_definitions)

    def at_origin(self, expression: sympy.Expr) -> sympy.Expr:
        """The value at the origin, in the frame, which there is the frame of the coordinates."""
        renamed = zip((*self.partials, *self.differentials), (*self.frame, *self.coframe), strict=True)
        return expression.xreplace(self.origin | dict(renamed))

    def lie_derivative(self, expression: sympy.Expr, generator: Generator) -> sympy.Expr:
        return self.in_coordinates(_derive(expression, self._rates[generator]))

    @functools.cached_property
    def _frame_definitions(self) -> dict[sympy.Symbol, sympy.Expr]:
        """The origin's frame and coframe, carried to each point by that point's own motion."""
        forward = backward = sympy.eye(len(self.coordinates))
        if self.fibre:
            cosine, sine = sympy.cos(self.coordinates[-1]), sympy.sin(self.coordinates[-1])
            forward, backward = (sympy.diag(self.turn(cosine, sign * sine), 1) for sign in (1, -1))
        values = (*(forward.T * sympy.Matrix(self.partials)), *(backward * sympy.Matrix(self.differentials)))
        return dict(zip((*self.frame, *self.coframe), values, strict=True))

    @functools.cached_property
    def _rates(self) -> dict[Generator, dict[sympy.Symbol, sympy.Expr]]:
        """The Lie derivative of every symbol along every generator."""
        table = {}
        for generator in self.group.generators:
            field = self.field(generator)
            jacobian = sympy.Matrix(field).jacobian(self.coordinates)
            rates = dict(zip(self.coordinates, field, strict=True))
            rates.update(zip(self.differentials, jacobian * sympy.Matrix(self.differentials), strict=True))
            rates.update(zip(self.partials, -jacobian.T * sympy.Matrix(self.partials), strict=True))
            for symbol, definition in self._frame_definitions.items():
                rates[symbol] = normal_form(_derive(definition, rates))
            table[generator] = rates
        return table


@functools.cache
def space_of(group: Group, fibre: Generator | None) -> Space:
    return Space(group, fibre)
