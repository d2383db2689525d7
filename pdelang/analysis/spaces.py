"""The value of a `space` setting, and its samples under a group."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from pdelang.analysis import arrays, limits, values, vocabulary
from pdelang.analysis.scope import Scope
from pdelang.analysis.sphere_space import read_sphere
from pdelang.errors import SpecError
from pdelang.geometry import directions
from pdelang.geometry.fibres import Axis, Fibre, Lattice
from pdelang.geometry.groups import Generator, Group
from pdelang.geometry.spaces import Space, space_of
from pdelang.geometry.sphere import Sphere
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing

_ORIENTATIONS, _DIRECTIONS, _SAMPLES, _STEP = 8, 42, 5, 0.5
# The scales and their ratio, without orientations and with them.
_SCALES = {"ST": (4, math.sqrt(2)), "SIM": (3, 2.0)}

_OPTIONS = {
    "scales": values.count("the number of scales", limits.MAX_AXIS_SAMPLES, 3),
    "ratio": values.Quantity(
        "the ratio between scales", "above 1 and at most 16", lambda ratio: 1 + 1e-6 < ratio <= 16, 1.5
    ),
    "orientations": values.count("the number of orientations", limits.MAX_AXIS_SAMPLES, _ORIENTATIONS),
    "samples": values.count("a number of samples", limits.MAX_AXIS_SAMPLES, _SAMPLES),
    "step": values.Quantity("a step", values.scale("").expected, values.scale("").accepts, _STEP),
}
_ICOSPHERE = values.Quantity(
    "the number of orientations on M3",
    "12, 42, 162 or 642",
    lambda count: count in directions.ICOSPHERES,
    _DIRECTIONS,
    lambda count: ("for any other number, give a list of unit vectors [[x, y, z], ...]",),
)


@dataclass(frozen=True)
class SpaceChoice:
    """A space as the spec writes it. Only its group says what the fibre's axes are."""

    node: syntax.Expression
    name: str
    options: dict[str, float | tuple[float, ...]] = field(default_factory=dict)
    points: directions.Points = ()
    sphere: Sphere | None = None

    @property
    def dimensions(self) -> int | None:
        return None if self.name in ("principal", "point") else int(self.name[1])

    @property
    def usual_group(self) -> str:
        if self.sphere:
            return "SO(3)"
        if self.name == "point":
            return "T(1)"
        if self.name != "principal":
            return f"{'T' if self.name[0] == 'R' else 'SE'}({self.dimensions})"
        if self.options.keys() & {"samples", "step"}:
            return "affine([[[0, 1], [0, 0]]])"
        return "SIM(2)" if "orientations" in self.options else "ST(2)"

    def sampled(self, group: Group, place: syntax.Node) -> tuple[Space, Fibre]:
        """`place` is the later of the two settings."""
        if reason := self._misfit(group):
            raise SpecError(f"{group.name} does not act on {self.name}", place.span, (reason,))
        if self.sphere:
            return space_of(group, "S"), Lattice(0)
        space = space_of(
            group, "principal" if self.name == "principal" else "M" if self.name[0] == "M" else "R"
        )
        if self.points:
            return space, directions.directions(self.points)
        lattice = Lattice(group.dimensions, tuple(self._axis(space, generator) for generator in space.fibre))
        self._check(lattice, group)
        return space, lattice

    def _misfit(self, group: Group) -> str | None:
        n = self.dimensions
        if self.sphere:
            return "S2 needs SO(3)" if group.translates else None
        if not group.translates:
            return f"{group.name} has no translations, so its space is S2; for a volume, use SE(3)"
        if self.name[0] == "R":
            return None if n == group.dimensions else f"{self.name} needs a group such as T({n})"
        if self.name[0] == "M":
            fits = n == group.dimensions and group.family in ("SE", "E")
            return None if fits else f"{self.name} needs SE({n}) or E({n})"
        if not group.linear_generators:
            return f"this group has no generator to sample besides translations; use R{group.dimensions}"
        if group.clash:
            first, second = (generator.name for generator in group.clash)
            return (
                f"`principal` samples commuting generators, and {first} and {second} do not commute; use M3"
            )
        if group.mirrors:
            return "`principal` samples what the generators reach, which leaves out mirror images; use M2"
        return None

    def _axis(self, space: Space, generator: Generator) -> Axis:
        if generator.coordinate == "theta":
            count = int(self._option("orientations", _ORIENTATIONS))
            return Axis(generator, "orientations", count, 2 * math.pi / count)
        if generator.coordinate == "s":
            scales, ratio = _SCALES[space.group.family]
            count, step = int(self._option("scales", scales)), math.log(self._option("ratio", ratio))
            return Axis(generator, "scales", count, step)
        index, axes = space.fibre.index(generator), len(space.fibre)
        count = int(self._option("samples", _SAMPLES, index, axes))
        step = self._option("step", _STEP, index, axes)
        return Axis(generator, f"samples along {generator.coordinate}", count, step, count // 2)

    def _option(self, name: str, default: float, index: int = 0, axes: int = 1) -> float:
        value = self.options.get(name, default)
        if not isinstance(value, tuple):
            return value
        if len(value) != axes:
            message = f"`{name}` has {len(value)} entries, but must have one for each of {axes} generator(s)"
            raise SpecError(message, self.node.span)
        return value[index]

    def _check(self, lattice: Lattice, group: Group) -> None:
        by_noun = {"scales": ("scales", "ratio"), "orientations": ("orientations",)}
        known = [name for axis in lattice.axes for name in by_noun.get(axis.noun, ("samples", "step"))]
        if stray := [name for name in self.options if name not in known]:
            notes = (f"under this group it takes {listing(dict.fromkeys(known))}",)
            raise SpecError(f"`principal` has no `{stray[0]}` under {group.name}", self.node.span, notes)
        if (count := len(lattice.areas)) > limits.MAX_FIBRES:
            message = f"the fibre has {count:,} samples, more than the limit of {limits.MAX_FIBRES:,}"
            raise SpecError(message, self.node.span)
        with np.errstate(all="ignore"):
            stretch = np.abs([lattice.elements, lattice.inverses]).max()
        if not stretch <= limits.MAX_STRETCH:
            message = f"the outer samples stretch the plane by more than the limit of {limits.MAX_STRETCH:,}"
            raise SpecError(message, self.node.span, ("use fewer samples, or smaller steps between them",))


def read_space(scope: Scope, node: syntax.Expression, group: Group | None) -> SpaceChoice:
    example = "M2"
    if group and group.name != "SE(2)":
        lifted = group.family in ("ST", "SIM", "affine") and not group.clash
        example = "principal" if lifted else f"R{group.dimensions}" if group.translates else "S2(32)"
    chosen, inner = values.choice(scope, node, "space", vocabulary.SPACES, example)
    name = vocabulary.head(chosen)
    if name == "S2":
        return SpaceChoice(node, name, sphere=read_sphere(inner, chosen))
    optional = list(_OPTIONS) if name == "principal" else ["orientations"] if name[0] == "M" else []
    given = values.arguments(chosen, optional=optional)
    if name == "M3":
        return SpaceChoice(node, name, points=_read_directions(inner, given.get("orientations")))
    options = {
        option: (values.numbers if option in ("samples", "step") else values.number)(
            inner, value, _OPTIONS[option]
        )
        for option, value in given.items()
    }
    return SpaceChoice(node, name, options)


def _read_directions(scope: Scope, node: syntax.Expression | None) -> directions.Points:
    if node is None:
        return directions.icosphere(_DIRECTIONS)
    if not isinstance(scope.resolve(node)[0], syntax.Items):
        return directions.icosphere(int(values.number(scope, node, _ICOSPHERE)))
    vectors = arrays.unit_vectors(scope, node, "direction", limits.MAX_FIBRES)
    if defect := directions.defect(vectors):
        raise SpecError(defect, node.span)
    return tuple(map(tuple, vectors.tolist()))
