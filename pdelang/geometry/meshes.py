"""The vertices, triangles, areas and neighbourhoods of a sampled sphere."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang import cache
from pdelang.errors import InputError
from pdelang.geometry.grids import SLACK
from pdelang.geometry.sphere import Sphere, healpix

Reals: TypeAlias = NDArray[np.float64]
Arrays: TypeAlias = dict[str, NDArray[Any]]

# Of a table over all vertices.
MAX_ENTRIES = 1 << 28
# Raise this when a stored table changes its meaning.
_FORMAT = "2"
# Smaller tables are built faster than a file is checked.
_SMALLEST_STORED = 20_000
_ROWS_AT_ONCE = 1 << 14


def stored(what: str, sphere: Sphere, build: Callable[[], Arrays]) -> Arrays:
    """Builds once per machine."""
    if sphere.pixels < _SMALLEST_STORED:
        return build()
    file = cache.cached([_FORMAT, what, repr(sphere)], ".npz", lambda path: np.savez(path, **build()))  # type: ignore[arg-type]
    with np.load(file) as arrays:
        return dict(arrays)


@functools.lru_cache(maxsize=16)
def vertices(sphere: Sphere) -> Reals:
    """Unit vectors `[vertex, 3]`."""
    if sphere.vectors:
        return sphere.vectors.values
    if not sphere.shape:
        return _centres(sphere, sphere.indices)
    rows, columns = sphere.shape
    polar = np.linspace(0, math.pi, rows)[1:-1, None]
    around = np.arange(columns) * (2 * math.pi / columns)
    rings = np.broadcast_arrays(np.sin(polar) * np.cos(around), np.sin(polar) * np.sin(around), np.cos(polar))
    return np.concatenate([[(0, 0, 1)], np.stack(rings, -1).reshape(-1, 3), [(0, 0, -1)]])


def vertex_of_pixel(sphere: Sphere) -> NDArray[np.int64]:
    extra = sphere.copies - 1
    return (np.arange(sphere.pixels) - extra).clip(0, sphere.pixels - 2 * extra - 1)


@functools.lru_cache(maxsize=8)
def triangles(sphere: Sphere) -> NDArray[np.int32]:
    """The convex hull's, less those that close a hole."""
    if sphere.shape:
        return _equiangular_triangles(sphere, *sphere.shape)
    build = _given_triangles if sphere.vectors else _healpix_triangles
    return stored("triangles", sphere, lambda: {"corners": build(sphere).astype(np.int32)})["corners"]


def triangle_areas(points: Reals, corners: NDArray[np.int32]) -> Reals:
    a, b, c = (points[corner] for corner in corners.T)
    return np.asarray(np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2)


def window(sphere: Sphere, radius: float) -> Arrays:
    """The great-circle `angles` of at most `radius` between vertices, with their `starts` and `columns`."""

    def build() -> Arrays:
        table = within(vertices(sphere), 2 * math.sin(radius / 2))
        if not table.nnz:
            raise InputError(f"The window holds only its centre on {sphere}. Use a larger `window`.")
        starts, columns = (array.astype(np.int32, copy=False) for array in (table.indptr, table.indices))
        angles = np.minimum(table.data, 2, out=table.data)
        angles /= 2
        np.multiply(np.arcsin(angles, out=angles), 2, out=angles)
        return {"starts": starts, "columns": columns, "angles": angles}

    return stored(f"window {radius!r}", sphere, build)


def within(points: Reals, chord: float) -> Any:
    """The chords of at most this length between distinct points, as a CSR matrix."""
    from scipy import sparse
    from scipy.spatial import KDTree

    tree, reach = KDTree(points), chord * (1 + SLACK)
    probes = points[np.random.default_rng(0).integers(len(points), size=256)]
    check_size(tree.query_ball_point(probes, reach, return_length=True).mean(), len(points))
    blocks = []
    for first in range(0, len(points), _ROWS_AT_ONCE):
        rows = points[first : first + _ROWS_AT_ONCE]
        pairs = KDTree(rows).sparse_distance_matrix(tree, reach, output_type="ndarray")
        pairs = pairs[pairs["v"] > 0]
        places = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
        blocks.append(sparse.csr_array((pairs["v"], places), shape=(len(rows), len(points))))
    return sparse.vstack(blocks, format="csr")


def nearest(points: Reals, count: int) -> Any:
    """The chords to each point's nearest, as a CSR matrix. Choosing among ties would break symmetry."""
    from scipy import sparse
    from scipy.spatial import KDTree

    tree, blocks = KDTree(points), []
    count = min(count, len(points) - 1)
    check_size(count, len(points))
    for first in range(0, len(points), _ROWS_AT_ONCE):
        rows, spare = points[first : first + _ROWS_AT_ONCE], 4
        chords, columns = tree.query(rows, count + spare)
        kept = chords <= chords[:, count, None] * (1 + SLACK)
        starts = np.arange(len(rows) + 1, dtype=np.int32) * np.int32(count + spare)
        crowded = np.flatnonzero(kept[:, -1])
        kept[crowded] = False
        table = np.where(kept, chords, 0).ravel(), np.where(kept, columns, 0).ravel().astype(np.int32), starts
        block = sparse.csr_array(table, shape=(len(rows), len(points)))
        block.eliminate_zeros()
        if len(crowded):
            # A pole is as far from every point of a ring.
            balls = tree.query_ball_point(rows[crowded], chords[crowded, count] * (1 + SLACK))
            i, j = np.repeat(crowded, list(map(len, balls))), np.concatenate(balls)
            lengths = np.linalg.norm(rows[i] - points[j], axis=1)
            block += sparse.csr_array((lengths, (i.astype(np.int32), j.astype(np.int32))), shape=block.shape)
        blocks.append(block)
    return sparse.vstack(blocks, format="csr")


def coinciding(points: Reals, resolution: float) -> tuple[int, int] | None:
    """Two points within this distance of each other, if there are any."""
    from scipy.spatial import KDTree

    # A tree cannot divide equal points, so those are found by sorting.
    order = np.lexsort(points.T)
    if len(equal := np.flatnonzero(~np.diff(points[order], axis=0).any(axis=1))):
        return int(order[equal[0]]), int(order[equal[0] + 1])
    chords, others = KDTree(points).query(points, [2], distance_upper_bound=resolution)
    close = np.flatnonzero(np.isfinite(chords))
    return (int(close[0]), int(others[close[0], 0])) if len(close) else None


def check_size(per_row: float, rows: int) -> None:
    if per_row * rows > MAX_ENTRIES:
        raise InputError(
            f"About {per_row:,.0f} neighbours for each of {rows:,} pixels are more than the limit of "
            f"{MAX_ENTRIES:,} in all. Use a smaller window, fewer neighbours or a coarser grid."
        )


def _centres(sphere: Sphere, indices: NDArray[np.int64]) -> Reals:
    return np.stack(healpix(sphere.nside, sphere.nested).healpix_to_xyz(indices), axis=1)


def _healpix_triangles(sphere: Sphere) -> NDArray[np.int32]:
    """A rim of absent pixels takes the triangles that would close a hole, however small."""
    from scipy.spatial import ConvexHull

    points = vertices(sphere)
    if sphere.subset:
        with np.errstate(invalid="ignore"):
            around = healpix(sphere.nside, sphere.nested).neighbours(sphere.indices)
        points = np.concatenate([points, _centres(sphere, np.setdiff1d(around[around >= 0], sphere.indices))])
    hull = ConvexHull(points)
    corners: NDArray[np.int32] = hull.simplices
    if not sphere.subset:
        return corners
    closing = np.asarray((corners >= sphere.pixels).any(axis=1))
    planes = hull.equations[closing]
    # Either diagonal could have split a flat face, so its halves go together.
    for beside in hull.neighbors[closing].T:
        flat = np.abs(hull.equations[beside] - planes) < 1e-10
        closing[beside[flat.all(axis=1)]] = True
    return corners[~closing]


def _given_triangles(sphere: Sphere) -> NDArray[np.int32]:
    """A triangle closes a hole if its circle is wide beside both the usual circle and its corners' gaps."""
    from scipy.spatial import ConvexHull, KDTree

    points = vertices(sphere)
    hull = ConvexHull(points)
    radii = np.arccos(np.clip(-hull.equations[:, 3], -1, 1))
    gaps = KDTree(points).query(points, [min(9, len(points))])[0][:, 0]
    wide = (radii > 4 * np.median(radii)) & (radii > 2 * gaps[hull.simplices].max(axis=1))
    corners: NDArray[np.int32] = hull.simplices[~wide & (radii < math.pi / 2 - 1e-6)]
    return corners


def _equiangular_triangles(sphere: Sphere, rows: int, columns: int) -> NDArray[np.int32]:
    """Each cell is flat, so either diagonal is the hull's. Taking the same one keeps the turns about z."""
    here = vertex_of_pixel(sphere).reshape(rows, columns).astype(np.int32)
    east = np.roll(here, -1, axis=1)
    upper, lower = (here[1:-1], east[1:-1], here[2:]), (east[:-2], here[1:-1], east[1:-1])
    return np.concatenate([np.stack(corners, -1).reshape(-1, 3) for corners in (upper, lower)])
