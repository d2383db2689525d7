"""The sphere's Laplacians. Each is mass⁻¹ · stiffness, with eigenvalues that approach ℓ(ℓ + 1)."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdelang.errors import InputError
from pdelang.geometry import meshes
from pdelang.geometry.meshes import Arrays, Reals
from pdelang.geometry.sphere import Sphere

# DeepSphere's best widths at Nside 32, by the number of neighbours.
_BEST_WIDTHS = {8: 0.02500, 20: 0.03185, 40: 0.04243, 60: 0.05172}
_SPACING_AT_32 = math.sqrt(math.pi / 3) / 32
# The finite-element mass matrix lies between this share of the lumped one and all of it.
LEAST_MASS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Graph:
    """(L u)ᵢ = Σⱼ weightsᵢⱼ (uᵢ − uⱼ) / massᵢ, where the weights are a symmetric CSR matrix."""

    starts: NDArray[np.int32]
    columns: NDArray[np.int32]
    weights: Reals
    mass: Reals

    @property
    def matrix(self) -> Any:
        from scipy import sparse

        return sparse.csr_array((self.weights, self.columns, self.starts), shape=(len(self.mass),) * 2)

    @property
    def stiffness(self) -> Any:
        from scipy import sparse

        return sparse.diags_array(self.matrix.sum(axis=1), format="csr") - self.matrix

    @functools.cached_property
    def bound(self) -> float:
        """Gershgorin's bound on the eigenvalues. An estimate could fall short, or differ between machines."""
        return float((2 * abs(self.matrix).sum(axis=1) / self.mass).max())


@functools.lru_cache(maxsize=16)
def graph(sphere: Sphere) -> Graph:
    """The Laplacian, which for `fem` is that with the lumped mass."""
    build = _heat_kernel if sphere.laplacian.kind == "hkg" else _cotangents
    result = Graph(**meshes.stored("laplacian", sphere, lambda: build(sphere)))
    if not result.weights.any():
        raise InputError(
            f"The Laplacian `{sphere.laplacian.kind}` joins no two pixels of {sphere}. "
            "Give pixels that touch in threes, or use a wider `hkg`."
        )
    return result


def overlaps(sphere: Sphere) -> Graph:
    """The graph G with which the finite-element mass matrix is lumped mass · (1 − G)."""
    points, corners = meshes.vertices(sphere.samples), meshes.triangles(sphere.samples)
    shares = np.repeat(meshes.triangle_areas(points, corners)[:, None] / 12, 3, axis=1)
    return Graph(**_arrays(_by_edge(corners, shares, len(points)), graph(sphere).mass))


def bound(sphere: Sphere) -> float:
    """No eigenvalue exceeds this."""
    return graph(sphere).bound / (LEAST_MASS_SHARE if sphere.laplacian.kind == "fem" else 1)


def areas(sphere: Sphere) -> Reals:
    """Of each vertex's cell, in steradians."""
    if sphere.vectors:
        mass = graph(sphere.samples).mass
        return mass * (_curved_area(sphere.samples) / float(mass.sum()))
    if not sphere.shape:
        return np.full(sphere.pixels, spacing(sphere) ** 2)
    rows, columns = sphere.shape
    edges = ((np.arange(rows + 1) - 0.5) * math.pi / (rows - 1)).clip(0, math.pi)
    by_pixel = np.repeat(-np.diff(np.cos(edges)) * 2 * math.pi / columns, columns)
    return np.bincount(meshes.vertex_of_pixel(sphere), by_pixel).astype(np.float64)


def spacing(sphere: Sphere) -> float:
    """The side of a square with a pixel's mean area, in radians."""
    if sphere.vectors:
        return math.sqrt(areas(sphere).mean())
    return math.sqrt(4 * math.pi / (12 * sphere.nside**2 or sphere.pixels))


@functools.lru_cache(maxsize=16)
def _curved_area(sphere: Sphere) -> float:
    """Of the spherical triangles, which the flat ones fall short of."""
    a, b, c = (meshes.vertices(sphere)[corner] for corner in meshes.triangles(sphere).T)
    volumes, cosines = np.abs((np.cross(a, b) * c).sum(axis=1)), (a * b + b * c + c * a).sum(axis=1)
    return float(2 * np.arctan2(volumes, 1 + cosines).sum())


def _cotangents(sphere: Sphere) -> Arrays:
    points, corners = meshes.vertices(sphere.samples), meshes.triangles(sphere.samples)
    count, area = len(points), meshes.triangle_areas(points, corners)
    # Column k belongs to the side opposite corner k.
    squares = np.stack(
        [((points[corners[:, k - 1]] - points[corners[:, k - 2]]) ** 2).sum(axis=1) for k in range(3)], axis=1
    )
    halves = (squares.sum(axis=1, keepdims=True) - 2 * squares) / (8 * area[:, None])
    weights = _by_edge(corners, halves, count)
    # The diagonal of four points on a circle has no weight.
    weights.data[np.abs(weights.data) < 1e-9] = 0
    weights.eliminate_zeros()
    mass = np.bincount(corners.ravel(), np.repeat(area / 3, 3), count)
    if sphere.laplacian.kind == "cotan":
        voronoi = _by_edge(corners, halves * squares / 4, count).sum(axis=1)
        # On the rim, the Voronoi cell is open and its formula can turn negative.
        closed = _by_edge(corners, np.ones_like(halves), count).sign().sum(axis=1) == np.bincount(
            corners.ravel(), minlength=count
        )
        mass = np.where(closed & (voronoi > 0), voronoi, np.maximum(voronoi, mass / 8))
    return _arrays(weights, np.where(mass > 0, mass, area.mean() * 2 if len(area) else 1))


def _heat_kernel(sphere: Sphere) -> Arrays:
    choice, points, step = sphere.laplacian, meshes.vertices(sphere.samples), spacing(sphere)
    width = choice.width or _best_width(choice.neighbours or 40) * step / _SPACING_AT_32
    if choice.threshold:
        weights = meshes.within(points, width * math.sqrt(-math.log2(choice.threshold)))
    else:
        weights = meshes.nearest(points, choice.neighbours or 8)
        weights = weights.maximum(weights.T)
    squares = np.square(weights.data, out=weights.data)
    weights.data = np.exp2(squares / -(width**2))
    # On an even grid, Σⱼ wᵢⱼ (uᵢ − uⱼ) tends to −Δu · Σⱼ wᵢⱼ dᵢⱼ² / 4.
    weights.data *= 4 * len(points) * step**2 / (weights.data @ squares or 1)
    return _arrays(weights, np.full(len(points), step**2))


def _best_width(neighbours: int) -> float:
    """Its square is close to linear in the number of neighbours."""
    counts, squares = list(_BEST_WIDTHS), np.square(list(_BEST_WIDTHS.values()))
    return math.sqrt(np.interp(neighbours, counts, squares) * max(1, neighbours / counts[-1]))


def _by_edge(corners: NDArray[np.int32], values: Reals, count: int) -> Any:
    """Adds each triangle's three values to the sides opposite its corners."""
    from scipy import sparse

    ends = corners[:, [1, 2, 0]].ravel(), corners[:, [2, 0, 1]].ravel()
    one_way = sparse.csr_array((values.ravel(), ends), shape=(count, count))
    return one_way + one_way.T


def _arrays(weights: Any, mass: NDArray[Any]) -> Arrays:
    weights.sort_indices()
    starts, columns = (array.astype(np.int32, copy=False) for array in (weights.indptr, weights.indices))
    return {"starts": starts, "columns": columns, "weights": weights.data, "mass": mass}
