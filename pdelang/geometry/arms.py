"""The arms that join each sample to its neighbours, with the weights of finite differences along them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdelang.geometry.directions import Directions
from pdelang.geometry.grids import Grid
from pdelang.ir.graph import Across, Along, Direction


@dataclass(frozen=True, eq=False)
class Arm:
    """With δ the neighbour less the centre, sums over a star's arms give its derivatives.

    The squared gradient is Σ `weight` · δ², and the Laplacian twice Σ `weight` · δ. The gradient is
    Σ `slope` · δ. So, nearly, is Σ `flux` · δ, whose square never exceeds the first sum. `facing` is the
    `flux` of the arm that comes back, times the ratio of the two samples' areas. The fibre's axis is last.
    """

    direction: Direction
    weight: NDArray[np.float64]
    slope: NDArray[np.float64]
    flux: NDArray[np.float64]
    facing: NDArray[np.float64]


@dataclass(frozen=True)
class Star:
    """The arms that span some components: one spatial axis, the circle or the sphere."""

    components: tuple[int, ...]
    arms: tuple[Arm, ...]


@functools.lru_cache(maxsize=32)
def stars(grid: Grid) -> tuple[Star, ...]:
    """Components count the grid's axes from x, and then the fibre's part of the frame."""
    spatial = [_line(axis, h, Along(axis, 1)) for axis, h in enumerate(grid.spacing[::-1])]
    if isinstance(grid.fibre, Directions):
        return (*spatial, _sphere(grid.fibre))
    if count := grid.fibres:
        spatial.append(_line(2, grid.fibre.steps[0], Across((*range(1, count), 0))))
    return tuple(spatial)


def _line(component: int, spacing: float, forward: Direction) -> Star:
    weight, slope = np.array([0.5 / spacing**2]), np.array([[0.5 / spacing]])
    arms = Arm(forward, weight, slope, slope, -slope), Arm(forward.opposite, weight, -slope, -slope, slope)
    return Star((component,), arms)


def _sphere(fibre: Directions) -> Star:
    """Finite volumes on the Voronoi cells. Arrays are `[from, to]`."""
    count, near = len(fibre.vectors), fibre.neighbours(3)
    fibres, areas = np.arange(count), fibre.areas * 4 * math.pi / count
    tangents, links = np.zeros((count, count, 2)), np.zeros((count, count))
    tangents[fibres[:, None], near.sources] = near.logarithms
    np.add.at(links, (fibres[:, None], near.sources[:, 1:]), 1)
    weights = _conductances(fibre) * (links > 0) / (2 * areas[:, None])
    moments = weights[..., None] * tangents
    scales, axes = np.linalg.eigh(moments.swapaxes(1, 2) @ tangents)
    slopes, fluxes = (moments @ (axes * scales[:, None] ** p) @ axes.swapaxes(1, 2) for p in (-1, -0.5))
    facing = fluxes.swapaxes(0, 1) * (areas / areas[:, None])[..., None]
    arms = (
        Arm(
            Across(tuple(to.tolist())),
            weights[fibres, to],
            *(a[fibres, to].T for a in (slopes, fluxes, facing)),
        )
        for to in _permutations(links)
    )
    return Star((3, 4), tuple(arms))


def _conductances(fibre: Directions) -> NDArray[np.float64]:
    """The length of the border between two cells, over the distance between their samples."""
    from scipy.spatial import ConvexHull

    hull, points = ConvexHull(fibre.points), fibre.points
    corners = hull.equations[:, :3]
    here, there = corners[:, None], corners[hull.neighbors]
    borders = 2 * np.linalg.norm(here - there, axis=-1) / np.linalg.norm(here + there, axis=-1)
    first, second = hull.simplices[:, [1, 0, 0]], hull.simplices[:, [2, 2, 1]]
    result = np.zeros((len(points),) * 2)
    result[first, second] = result[second, first] = borders / np.linalg.norm(
        points[first] - points[second], axis=-1
    )
    return result


def _permutations(links: NDArray[np.float64]) -> list[NDArray[np.int64]]:
    """Splits the links into permutations, which König's theorem allows: all rows and columns sum alike."""
    from scipy.optimize import linear_sum_assignment

    links, found = links.copy(), []
    while links.any():
        rows, columns = linear_sum_assignment(links > 0, maximize=True)
        links[rows, columns] -= 1
        found.append(columns)
    return found
