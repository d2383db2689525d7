"""Unit vectors that sample the sphere, as the fibre of M3."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang.geometry.fibres import Neighbours

Points: TypeAlias = tuple[tuple[float, ...], ...]

ICOSPHERES = (12, 42, 162, 642)
# Directions closer than this, in radians, count as the same.
_RESOLUTION = 1e-5


@functools.cache
def icosphere(count: int) -> Points:
    """Each level keeps the vertices of the one before, and appends the midpoints of its edges."""
    if count == ICOSPHERES[0]:
        golden = (1 + math.sqrt(5)) / 2
        corners = np.array([(0, a, b * golden) for a, b in itertools.product((1, -1), repeat=2)])
        points = np.concatenate([np.roll(corners, turn, axis=1) for turn in range(3)])
        return tuple(map(tuple, (points / math.hypot(1, golden)).tolist()))
    coarse = directions(icosphere(ICOSPHERES[ICOSPHERES.index(count) - 1]))
    middles = coarse.points[coarse.edges].sum(axis=1)
    return (*coarse.vectors, *map(tuple, (middles / np.linalg.norm(middles, axis=1)[:, None]).tolist()))


def defect(points: NDArray[np.float64]) -> str | None:
    """Why these unit vectors cannot sample the sphere, if they cannot."""
    from scipy.spatial import ConvexHull, KDTree

    if repeated := sorted(KDTree(points).query_pairs(_RESOLUTION)):
        return f"directions {repeated[0][0]} and {repeated[0][1]} are the same"
    flat = np.linalg.matrix_rank(points - points[0], tol=_RESOLUTION) < 3
    if flat or ConvexHull(points).equations[:, -1].max() > -_RESOLUTION:
        return "the directions all lie in one half of the sphere; add their opposites"
    return None


@dataclass(frozen=True)
class Directions:
    """Build one with `directions`, which keeps its triangulation."""

    vectors: Points

    @functools.cached_property
    def points(self) -> NDArray[np.float64]:
        return np.array(self.vectors, dtype=np.float64)

    @property
    def layout(self) -> tuple[tuple[str, int], ...]:
        return (("orientations", len(self.vectors)),)

    @functools.cached_property
    def edges(self) -> NDArray[np.int64]:
        """The convex hull's, without the diagonals of a flat face: choosing those would break symmetry."""
        from scipy.spatial import ConvexHull

        hull = ConvexHull(self.points)
        bent = np.abs(hull.equations[hull.neighbors] - hull.equations[:, None]).max(axis=-1) > 1e-9
        opposite = hull.simplices[:, [[1, 2], [0, 2], [0, 1]]]
        return np.unique(np.sort(opposite[bent], axis=1), axis=0).astype(np.int64)

    @property
    def steps(self) -> tuple[float, ...]:
        return (float(np.arccos(self.points[self.edges].prod(axis=1).sum(axis=1)).mean()),) * 2

    @functools.cached_property
    def elements(self) -> NDArray[np.float64]:
        """A turn about y and then one about x, as in the space's section."""
        x, y, z = self.points.T
        angle = np.arctan2(-y, z)
        second = np.stack([np.zeros_like(x), np.cos(angle), np.sin(angle)], axis=1)
        return np.stack([np.cross(second, self.points), second, self.points], axis=2)

    @property
    def inverses(self) -> NDArray[np.float64]:
        return self.elements.swapaxes(1, 2)

    @functools.cached_property
    def areas(self) -> NDArray[np.float64]:
        from scipy.spatial import SphericalVoronoi

        areas: NDArray[np.float64] = SphericalVoronoi(self.points).calculate_areas()
        return areas * len(areas) / (4 * math.pi)

    def neighbours(self, diameter: int) -> Neighbours:
        # The antipode has no logarithm.
        near = (self._hops <= diameter // 2) & (self.points @ self.points.T > _RESOLUTION**2 - 1)
        order = np.argsort(np.where(near, self._hops, np.inf), axis=1, kind="stable")
        order = order[:, : near.sum(axis=1).max()]
        present = np.take_along_axis(near, order, axis=1)
        sources = np.where(present, order, order[:, :1])
        x, y, z = np.moveaxis(self.points[sources] @ self.elements, -1, 0)
        jacobians = 1 / np.sinc(np.arctan2(np.hypot(x, y), z) / math.pi)
        logarithms = np.stack([-y, x], axis=-1) * (jacobians * (sources != order[:, :1]))[..., None]
        return Neighbours(sources, present, logarithms, jacobians)

    @functools.cached_property
    def _hops(self) -> NDArray[np.float64]:
        """The fewest edges between each pair of directions."""
        from scipy.sparse.csgraph import shortest_path

        adjacent = np.zeros((len(self.vectors),) * 2)
        adjacent[tuple(self.edges.T)] = 1
        return np.asarray(shortest_path(adjacent, "D", directed=False, unweighted=True), dtype=np.float64)


@functools.lru_cache(maxsize=16)
def directions(vectors: Points) -> Directions:
    return Directions(vectors)
