"""The steps that read a field on S2."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, cast

from pdelang import ir
from pdelang.analysis import proof, values, vocabulary
from pdelang.analysis.calls import READERS, Field, Reading, origin
from pdelang.analysis.scope import Scope
from pdelang.analysis.settings import Settings
from pdelang.errors import SpecError
from pdelang.geometry.grids import Grid
from pdelang.geometry.sphere_grid import SphereGrid
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing
from pdelang.ir import sphere as sphere_ir

_DEGREE = values.count("the degree", 64, 3)
_FACTOR = values.Quantity(
    "a pooling factor on S2", "a power of 2, from 2 to 64", lambda n: n in (2, 4, 8, 16, 32, 64), 2
)
# These treat every pixel alike.
_PIXEL_BY_PIXEL = ("mix", "batchnorm")


def read_step(node: syntax.Call, field: Field, scope: Scope, settings: Settings, grid: Grid) -> Reading:
    """Any step that is written as a call. `grid` is the field's."""
    kind = node.function.text
    if not isinstance(grid, SphereGrid):
        if kind == "chebyshev":
            notes = ("elsewhere, `convolve` is the step with a trained kernel",)
            raise SpecError(f"`chebyshev` needs a field on S2, and this one has {field}", node.span, notes)
    elif kind in _READERS:
        if kind == "chebyshev":
            check_boundary(settings.boundary, node)
        return _READERS[kind](node, field, scope, grid)
    elif kind not in _PIXEL_BY_PIXEL:
        notes = (f"its steps are {listing([*_READERS, *_PIXEL_BY_PIXEL])}",)
        raise SpecError(f"S2 has no `{kind}`", node.span, notes)
    return READERS[kind](node, field, scope, settings)


def check_boundary(boundary: ir.Boundary, place: syntax.Node) -> None:
    if boundary != "edge":
        notes = ("nothing flows through the rim of a partial sky, as with `boundary edge`",)
        raise SpecError(f"S2 has no `boundary {boundary}`", place.span, notes)


def _chebyshev(node: syntax.Call, field: Field, scope: Scope, grid: SphereGrid) -> Reading:
    given = values.arguments(node, ["out_channels"], ["degree"])
    channels = values.channels(scope, given["out_channels"])
    degree = values.number(scope, given["degree"], _DEGREE) if "degree" in given else _DEGREE.example
    (metric,) = proof.solve_family(grid.space, "full", node)
    fix = proof.remedy(grid.space, "metric")
    proof.prove_invariant(metric, grid.space, "the Laplacian's metric", node, fix)
    scope.ledger.proved.append("`chebyshev` is a polynomial of the invariant metric's Laplacian")
    step = sphere_ir.Chebyshev(origin(node), grid.sphere, field.channels.count, channels.count, int(degree))
    return step, replace(field, channels=channels)


def _pool(node: syntax.Call, field: Field, scope: Scope, grid: SphereGrid) -> Reading:
    given, sphere = values.arguments(node, ["reduction"], ["factor"]), grid.sphere
    reduction = values.word(scope, given["reduction"], "reduction", ("max", "min", "mean"), ("sum",))
    factor = int(values.number(scope, given["factor"], _FACTOR)) if "factor" in given else 2
    if not sphere.nside:
        notes = ("only HEALPix divides each pixel into four; sample the field on `S2(healpix = n)`",)
        raise SpecError(
            f"`pool` needs a hierarchy of pixels, and there is none in {sphere}", node.span, notes
        )
    if factor > sphere.nside:
        message = f"Nside is {sphere.nside} here, so the hierarchy has no level {factor} times coarser"
        raise SpecError(message, node.span)
    coarse = sphere.coarser(factor)
    if missing := coarse.pixels * factor**2 - sphere.pixels:
        message = (
            f"`pool` needs whole pixels of Nside {coarse.nside}, and {missing:,} of their parts are absent"
        )
        raise SpecError(message, node.span, ("choose the region at that Nside, and give all its children",))
    pool = sphere_ir.SpherePool(origin(node), sphere, cast(Literal["max", "min", "mean"], reduction), factor)
    return pool, replace(field, layout=coarse.layout)


def _project(node: syntax.Call, field: Field, scope: Scope, grid: SphereGrid) -> Reading:
    given = values.arguments(node, ["reduction"])["reduction"]
    reduction = cast(
        Literal["max", "min", "sum", "mean"], values.word(scope, given, "reduction", vocabulary.REDUCTIONS)
    )
    return sphere_ir.SphereProject(origin(node), grid.sphere, reduction), replace(field, layout=ir.Layout(0))


_READERS: dict[str, Callable[[syntax.Call, Field, Scope, SphereGrid], Reading]] = {
    "chebyshev": _chebyshev,
    "pool": _pool,
    "project": _project,
}
