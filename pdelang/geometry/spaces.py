"""A group's action on a space, in symbols.

A scalar is an expression in the coordinates. A vector field is linear in `d_x`... or the frame `A1`...,
and a metric is quadratic in `dx`... or the coframe `omega1`..., so one Lie derivative serves all three.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeAlias

import sympy

from pdelang.geometry.exponentials import exponential, mean_exponential
from pdelang.geometry.groups import AXES, Generator, Group, Mirror, Symmetry
from pdelang.geometry.polynomials import normal_form, vanishes

# Positions alone, positions and orientations, the whole group, or orientations alone.
Kind: TypeAlias = Literal["R", "M", "principal", "S"]
Rates: TypeAlias = dict[sympy.Symbol, sympy.Expr]

# This coordinate is the scale itself, and not its logarithm.
_SCALE = sympy.Symbol("s", positive=True)


def _symbols(names: Iterable[str]) -> tuple[sympy.Symbol, ...]:
    return tuple(_SCALE if name == _SCALE.name else sympy.Symbol(name, real=True) for name in names)


def _derive(expression: sympy.Expr, rates: Mapping[sympy.Symbol, sympy.Expr]) -> sympy.Expr:
    moving = [symbol for symbol in expression.free_symbols if rates.get(symbol, 0) != 0]
    return sympy.Add(*(rates[symbol] * expression.diff(symbol) for symbol in moving))


def _mapped(matrix: sympy.Matrix, symbols: Sequence[sympy.Symbol]) -> Rates:
    return dict(zip(symbols, matrix * sympy.Matrix(symbols), strict=True))


class Space:
    """The points (x, σ) · origin, where the section σ is the product of exp(hᵢ · fibreᵢ).

    The group's other linear generators fix the origin. Build one with `space_of`.
    """

    def __init__(self, group: Group, kind: Kind) -> None:
        self.group, self.kind = group, kind
        # How many coordinates are those of a position.
        self.positions = n = 0 if kind == "S" else group.dimensions
        angles = group.dimensions - 1
        self.name = {"R": f"R{n}", "M": f"M{n}", "S": f"S{angles}"}.get(kind, kind)
        self.fibre = group.linear_generators[: {"R": 0, "principal": None}.get(kind, angles)]
        names = [*AXES[:n], *(generator.coordinate for generator in self.fibre)]
        self.coordinates = _symbols(names)
        self.partials = _symbols(f"d_{name}" for name in names)
        self.differentials = _symbols(f"d{name}" for name in names)
        self.frame = _symbols(f"A{i + 1}" for i in range(len(names)))
        self.coframe = _symbols(f"omega{i + 1}" for i in range(len(names)))
        self.vectors = (*self.partials, *self.frame)
        self.covectors = (*self.differentials, *self.coframe)
        self.origin = {symbol: sympy.Integer(int(symbol == _SCALE)) for symbol in self.coordinates}
        self._amounts = [sympy.log(h) if h == _SCALE else h for h in self.coordinates[n:]]
        # No chart covers the sphere, so a spec cannot name its angles.
        named = n if group.clash else len(names)
        visible = (*self.coordinates[:named], *self.partials[:named], *self.frame)
        visible += (*self.differentials[:named], *self.coframe)
        self.symbols = {symbol.name: symbol for symbol in visible}

    def __str__(self) -> str:
        return f"{self.name} under {self.group.name}"

    @property
    def base(self) -> Space:
        return space_of(self.group, "R")

    @functools.cached_property
    def section(self) -> sympy.Matrix:
        return self._partial_section(0, 1)

    def exponential(self, velocity: Sequence[sympy.Expr]) -> tuple[sympy.Expr, ...]:
        """The position and the amounts hᵢ of exp(Σ velocityᵢ Aᵢ), for an invariant vector field."""
        n = self.group.dimensions
        moving = {g: amount for g, amount in zip(self.fibre, velocity[n:], strict=True) if amount != 0}
        if not moving:
            return tuple(velocity)
        mean = mean_exponential(list(moving), list(moving.values()))
        return (*(mean * sympy.Matrix(velocity[:n])), *velocity[n:])

    def field(self, generator: Generator) -> tuple[sympy.Expr, ...]:
        """The velocity of each coordinate under the generator."""
        position = sympy.Matrix(self.coordinates[: self.positions])
        moving = generator.linear * position + generator.shift if self.positions else ()
        return (*moving, *self._along_fibre(generator)[0])

    def in_coordinates(self, expression: sympy.Expr) -> sympy.Expr:
        framed = expression.has(*self.frame, *self.coframe)
        return expression.xreplace(self._frame_definitions) if framed else expression

    def at_origin(self, expression: sympy.Expr) -> sympy.Expr:
        """The value at the origin, in the frame, which there is the frame of the coordinates."""
        renamed = zip((*self.partials, *self.differentials), (*self.frame, *self.coframe), strict=True)
        return expression.xreplace(self.origin | dict(renamed))

    def change(self, expression: sympy.Expr, symmetry: Symmetry) -> sympy.Expr:
        """The Lie derivative along a generator, or the pullback by a mirror less the expression itself."""
        if isinstance(symmetry, Mirror):
            change = expression.xreplace(self._reflection(symmetry)) - expression
        else:
            change = _derive(expression, self._rates[symmetry])
        # What cancels in the frame could grow too large to expand in coordinates.
        if change.has(*self.frame, *self.coframe) and vanishes(change):
            return sympy.S.Zero
        return self.in_coordinates(change)

    def _on_positions(self, linear: sympy.Matrix) -> sympy.Matrix:
        return linear[: self.positions, : self.positions]

    def _partial_section(self, start: int, sign: int) -> sympy.Matrix:
        """The product of the section's factors from `start` on, or with the sign −1 its inverse."""
        factors = [exponential(g, sign * h) for g, h in zip(self.fibre, self._amounts, strict=True)]
        return functools.reduce(lambda a, b: a * b, factors[start:][::sign], sympy.eye(self.group.dimensions))

    def _seen_from(self, start: int, generator: Generator) -> sympy.Matrix:
        """σ⁻¹ · generator · σ, for the section's factors from `start` on."""
        if all(generator.commutes_with(other) for other in self.fibre[start:]):
            return generator.linear
        conjugate = self._partial_section(start, -1) * generator.linear * self._partial_section(start, 1)
        return conjugate.applyfunc(normal_form)

    def _components(self, matrices: Sequence[sympy.Matrix]) -> sympy.Matrix:
        """Column j has the parts of matrix j along the fibre's generators."""
        basis = [generator.linear for generator in self.group.linear_generators]

        def part(i: int, j: int) -> sympy.Expr:
            if matrices[j] in basis:
                return sympy.Integer(int(basis.index(matrices[j]) == i))
            # Only rotations mix generators, and theirs are orthogonal.
            return (basis[i].T * matrices[j]).trace() / (basis[i].T * basis[i]).trace()

        return sympy.Matrix(len(self.fibre), len(matrices), part)

    @functools.cached_property
    def _slopes(self) -> list[sympy.Matrix]:
        """σ⁻¹ ∂σ along each coordinate of the fibre."""
        along = zip(self.fibre, self._amounts, self.coordinates[self.positions :], strict=True)
        return [amount.diff(h) * self._seen_from(i + 1, g) for i, (g, amount, h) in enumerate(along)]

    @functools.cached_property
    def _fibre_coframe(self) -> sympy.Matrix:
        """It is diagonal: each factor of the section turns the earlier generators into the stabiliser."""
        seen = self._components([self._seen_from(i + 1, g) for i, g in enumerate(self.fibre)])
        rates = map(sympy.diff, self._amounts, self.coordinates[self.positions :])
        return seen * sympy.diag(*rates)

    def _along_fibre(self, generator: Generator) -> tuple[list[sympy.Expr], sympy.Matrix]:
        """The velocity of the fibre's coordinates, and the rest of the motion, which turns the frame."""
        rest = self._seen_from(0, generator)
        parts = self._components([rest])
        velocity = [normal_form(part / self._fibre_coframe[i, i]) for i, part in enumerate(parts)]
        for rate, slope in zip(velocity, self._slopes, strict=True):
            rest = rest - rate * slope
        return velocity, rest.applyfunc(normal_form)

    @functools.cached_property
    def _frame_definitions(self) -> Rates:
        """The origin's frame and coframe, carried to each point by that point's own motion."""
        along = [self._fibre_coframe[i, i] for i in range(len(self.fibre))]
        forward = sympy.diag(self._on_positions(self.section), *(1 / rate for rate in along))
        backward = sympy.diag(self._on_positions(self._partial_section(0, -1)), *along)
        values = (*(forward.T * sympy.Matrix(self.partials)), *(backward * sympy.Matrix(self.differentials)))
        return dict(zip((*self.frame, *self.coframe), values, strict=True))

    @functools.cached_property
    def _rates(self) -> dict[Generator, Rates]:
        """The Lie derivative of every symbol along every generator."""
        table = {}
        for generator in self.group.generators:
            field, rest = self.field(generator), self._along_fibre(generator)[1]
            jacobian = sympy.Matrix(field).jacobian(self.coordinates)
            along = self._components([rest * g.linear - g.linear * rest for g in self.fibre])
            turn = sympy.diag(self._on_positions(rest), along)
            table[generator] = {
                **dict(zip(self.coordinates, field, strict=True)),
                **_mapped(jacobian, self.differentials),
                **_mapped(-jacobian.T, self.partials),
                **_mapped(turn, self.coframe),
                **_mapped(-turn.T, self.frame),
            }
        return table

    def _reflection(self, mirror: Mirror) -> Rates:
        """Each coordinate keeps or changes its sign, and its vectors and forms do the same."""
        flipped = self._components([mirror.linear * g.linear * mirror.linear for g in self.fibre])
        signs = sympy.diag(mirror.linear, flipped)
        kinds = (self.coordinates, self.partials, self.differentials, self.frame, self.coframe)
        return {symbol: image for kind in kinds for symbol, image in _mapped(signs, kind).items()}


@functools.cache
def space_of(group: Group, kind: Kind) -> Space:
    return Space(group, kind)
