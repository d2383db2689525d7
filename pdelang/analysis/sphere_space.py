"""The arguments of `S2(...)`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pdelang.analysis import arrays, values, vocabulary
from pdelang.analysis.scope import Scope
from pdelang.errors import SpecError
from pdelang.geometry import directions, meshes
from pdelang.geometry.sphere import Laplacian, Packed, Sphere
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing

MAX_PIXELS = 1 << 24
_MAX_NSIDE, _MAX_NEIGHBOURS = 8192, 1024
# Points closer than this, in radians, count as the same. The convex hull cannot tell them apart.
_RESOLUTION = 1e-6
_SAMPLINGS = ("healpix", "equiangular", "points")

_NSIDE = values.Quantity(
    "Nside",
    f"a power of 2, from 1 to {_MAX_NSIDE}",
    lambda n: n in [2**level for level in range(_MAX_NSIDE.bit_length())],
    32,
)
_EXTENT = values.Quantity(
    "each side of an equiangular grid", "a whole number from 3", lambda n: n % 1 == 0 and n >= 3, 16
)
_HKG = {
    "neighbours": values.count("the number of neighbours", _MAX_NEIGHBOURS, 20),
    "threshold": values.Quantity("a threshold", "between 0 and 1", lambda value: 0 < value < 1, 0.01),
    "width": values.Quantity("a width", "from 1e-06 to 2", lambda width: _RESOLUTION <= width <= 2, 0.05),
}


def read_sphere(scope: Scope, node: syntax.Expression) -> Sphere:
    given = _present(scope, values.arguments(node, optional=[*_SAMPLINGS, "order", "pixels", "laplacian"]))
    chosen = [name for name in _SAMPLINGS if name in given]
    if len(chosen) != 1:
        notes = ("write, for example, `S2(healpix = 32)`",)
        raise SpecError(f"`S2` takes exactly one of {listing(_SAMPLINGS)}", node.span, notes)
    if "healpix" in given:
        sphere = _healpix(scope, given)
    elif stray := next((name for name in ("order", "pixels") if name in given), None):
        raise SpecError(f"`{stray}` belongs to HEALPix, and not to `{chosen[0]}`", given[stray].span)
    else:
        sphere = (_points if "points" in given else _equiangular)(scope, given[chosen[0]])
    if sphere.pixels > MAX_PIXELS:
        message = f"this sphere has {sphere.pixels:,} pixels, more than the limit of {MAX_PIXELS:,}"
        raise SpecError(message, node.span)
    return (
        replace(sphere, laplacian=_laplacian(scope, given["laplacian"])) if "laplacian" in given else sphere
    )


def _present(scope: Scope, given: Mapping[str, syntax.Expression]) -> dict[str, syntax.Expression]:
    return {name: node for name, node in given.items() if scope.resolve(node)[0].text != "none"}


def _healpix(scope: Scope, given: Mapping[str, syntax.Expression]) -> Sphere:
    nside = int(values.number(scope, given["healpix"], _NSIDE))
    nested = (
        "order" not in given or values.word(scope, given["order"], "order", vocabulary.ORDERS) == "nested"
    )
    node = given.get("pixels")
    if node is None or values.is_unknown(scope, node, "none"):
        return Sphere(nside, nested)
    numbers = arrays.read(scope, node, "a list of the pixels' numbers")
    if scope.value(given["healpix"]).free_symbols:
        return Sphere(nside, nested)
    if len(wrong := numbers[~((numbers >= 0) & (numbers < 12 * nside**2) & (numbers == numbers.round()))]):
        message = f"at Nside {nside}, pixels are numbered from 0 to {12 * nside**2 - 1}, not {wrong[0]:.12g}"
        raise SpecError(message, node.span)
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < len(numbers):
        notes = ("`pixels` takes numbers, not a mask: `numpy.flatnonzero(mask)` gives them",)
        raise SpecError(f"pixel {distinct[counts.argmax()]:.0f} is repeated", node.span, notes)
    if not len(numbers):
        raise SpecError("the list of pixels is empty", node.span)
    return Sphere(nside, nested, Packed.of(numbers.astype(np.int64)))


def _equiangular(scope: Scope, node: syntax.Expression) -> Sphere:
    if values.is_unknown(scope, node, "[17, 32]"):
        return Sphere(shape=(17, 32))
    sides = values.numbers(scope, node, _EXTENT)
    if not isinstance(sides, tuple) or len(sides) != 2:
        raise SpecError("an equiangular grid is `[rows, columns]`, with a pole in each end row", node.span)
    return Sphere(shape=(int(sides[0]), int(sides[1])))


def _points(scope: Scope, node: syntax.Expression) -> Sphere:
    if values.is_unknown(scope, node, "an icosphere's 162 vertices"):
        return Sphere(vectors=Packed.of(np.array(directions.icosphere(162))))
    points = arrays.unit_vectors(scope, node, "point", MAX_PIXELS)
    if repeated := meshes.coinciding(points, _RESOLUTION):
        notes = (
            "remove the repeats; for a grid that repeats its poles, use `equiangular = [rows, columns]`",
        )
        raise SpecError(f"points {repeated[0]} and {repeated[1]} are the same", node.span, notes)
    sphere = Sphere(vectors=Packed.of(points))
    if np.linalg.matrix_rank(points - points[0], tol=1e-12) < 3 or not len(meshes.triangles(sphere)):
        raise SpecError("the points lie on one circle, so they cover no part of the sphere", node.span)
    return sphere


def _laplacian(scope: Scope, node: syntax.Expression) -> Laplacian:
    chosen, inner = values.choice(scope, node, "Laplacian", vocabulary.LAPLACIANS, "cotan")
    kind = vocabulary.head(chosen)
    given = _present(inner, values.arguments(chosen, optional=list(_HKG) if kind == "hkg" else []))
    if kind != "hkg":
        return Laplacian(kind)  # type: ignore[arg-type]
    options = {name: values.number(inner, value, _HKG[name]) for name, value in given.items()}
    if "threshold" not in options:
        return Laplacian("hkg", int(options.get("neighbours", 20)), None, options.get("width"))
    if "neighbours" in options:
        raise SpecError("`hkg` takes `neighbours` or a `threshold`, not both", node.span)
    return Laplacian("hkg", None, options["threshold"], options.get("width"))
