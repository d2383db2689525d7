"""The equivariance proof: Lie derivatives along the group's generators must vanish.

A mirror has no generator, so its pullback is compared instead.
"""

from __future__ import annotations

import random
import textwrap
from collections.abc import Iterable, Iterator

import sympy

from pdelang.analysis.freezing import value_at
from pdelang.errors import EquivarianceError
from pdelang.geometry.groups import Mirror, Symmetry
from pdelang.geometry.invariants import family_basis, invariant_members, stabiliser
from pdelang.geometry.polynomials import normal_form, vanishes
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing

_SAMPLES = 24


def sample_points(symbols: Iterable[sympy.Symbol]) -> Iterator[dict[sympy.Symbol, float]]:
    """Repeatable values of either sign, at which to look for a counterexample."""
    generator = random.Random(0)
    ordered = sorted(symbols, key=str)
    for _ in range(_SAMPLES if ordered else 1):
        yield {symbol: generator.choice((1, -1)) * generator.randint(10, 300) / 101 for symbol in ordered}


def show(expression: sympy.Expr) -> str:
    """An expression in the language's own notation."""
    text = sympy.sstr(expression, order="none" if len(expression.args) > 20 else None).replace("**", "^")
    for function in ("Abs", "Log", "Max", "Min"):
        text = text.replace(f"{function}(", f"{function.lower()}(")
    return textwrap.shorten(text, 200, placeholder=" ...")


def prove_invariant(
    value: sympy.Expr,
    space: Space,
    subject: str,
    place: syntax.Node,
    fix: str,
    symmetries: Iterable[Symmetry] | None = None,
) -> None:
    """Refuse `value` unless each symmetry, by default each of the group's, leaves it alone."""
    undecided = None
    for symmetry in space.group.symmetries if symmetries is None else symmetries:
        residual = space.change(value, symmetry)
        if vanishes(residual):
            continue
        residual = normal_form(residual)
        mirrors = isinstance(symmetry, Mirror)
        change = "its change under the pullback" if mirrors else "its Lie derivative along that generator"
        if any(abs(value_at(residual, point)) > 1e-9 for point in sample_points(residual.free_symbols)):
            raise EquivarianceError(
                f"{subject} is not invariant under {symmetry.name}, so the layer breaks {space.group.name}",
                place.span,
                (f"residual: {change} is {show(residual)}, not 0", f"fix: {fix}"),
            )
        undecided = undecided or EquivarianceError(
            f"the invariance of {subject} under {symmetry.name} can be neither proved nor refuted",
            place.span,
            (f"residual: {change}, {show(residual)}, does not reduce to 0", f"fix: {fix}"),
        )
    if undecided:
        raise undecided


def solve_family(space: Space, family: str, place: syntax.Node) -> tuple[sympy.Expr, ...]:
    """A basis of the family's invariant members. Refuses a family that has none."""
    basis = family_basis(space, family)
    members = invariant_members(space, basis)
    if not members:
        kind = "vector" if family == "invariant" else "metric"
        general = sympy.Add(*(sympy.Symbol(f"k{i + 1}") * member for i, member in enumerate(basis)))
        changes = {g: space.change(general, g).expand() for g in stabiliser(space)}
        if not space.positions:
            # The sphere's angles have no names, so its residual is shown in the frame at the origin.
            changes = {g: space.at_origin(change) for g, change in changes.items()}
        written = show(space.in_coordinates(general) if space.positions else general)
        raise EquivarianceError(
            f"no nonzero {'vector field' if kind == 'vector' else f'{family} metric'} on {space.name} "
            f"is invariant under {space.group.name}",
            place.span,
            (
                *(
                    f"residual: {g.name} changes {written} "
                    f"{'by' if isinstance(g, Mirror) else 'at the rate'} {show(change)}"
                    for g, change in changes.items()
                    if change != 0
                ),
                f"fix: {remedy(space, kind)}",
            ),
        )
    return members


def survey_invariants(space: Space) -> str:
    """What the stabiliser leaves of all vector fields and all metrics."""
    found = []
    for noun, family in (("vector field", "invariant"), ("metric", "full")):
        members = invariant_members(space, family_basis(space, family))
        spanned = f", up to scale: {', '.join(map(show, members))}" if members else ""
        count = {0: "no", 1: "one"}.get(len(members), len(members))
        found.append(f"{count} invariant {noun}{'s' * (len(members) > 1)}{spanned}")
    return f"{space} has {' and '.join(found)}"


def remedy(space: Space, kind: str) -> str:
    """What to write in place of a vector field or a metric that is not invariant."""
    members = invariant_members(space, family_basis(space, "invariant" if kind == "vector" else "full"))
    if members:
        return f"combine {listing(map(show, members))} with coefficients that are free of coordinates"
    if not space.positions:
        return f"no direction is special on {space.name}: use diffusion, dilation or erosion"
    return _smaller_group(space, "T")


def _smaller_group(space: Space, family: str) -> str:
    group = space.group
    advice = f"declare a smaller group, such as {family}({group.dimensions})"
    if group.family in ("SE", "E"):
        return advice + (f", or lift to M{group.dimensions}" if group.dimensions > 1 else "")
    return advice + ("" if group.clash else ", or lift to `principal`")


def prove_kernel_support(space: Space, place: syntax.Node) -> None:
    """A trained kernel depends on the distance alone, wherever the stabiliser is not trivial."""
    squared_radius = sympy.Add(*(x**2 for x in space.coordinates[: space.group.dimensions]))
    fix = _smaller_group(space, "SE" if space.group.family == "SIM" else "T")
    prove_invariant(squared_radius, space, "the kernel's squared radius", place, fix, stabiliser(space))
