"""S2 as a grid that steps are checked on, and as the `space` of a layer."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.geometry import laplacians, meshes
from pdelang.geometry.fibres import Lattice
from pdelang.geometry.grids import Grid
from pdelang.geometry.point import point_grid
from pdelang.geometry.spaces import Space
from pdelang.geometry.sphere import Sphere


@dataclass(frozen=True)
class SphereGrid(Grid):
    """It has no spatial axes, so its base is the point."""

    sphere: Sphere

    @staticmethod
    def of(space: Space, sphere: Sphere) -> SphereGrid:
        return SphereGrid(space, Lattice(0), (), sphere)

    @property
    def layout(self) -> ir.Layout:
        return self.sphere.layout

    @property
    def base(self) -> Grid:
        return point_grid(self.space.group)

    @property
    def unit(self) -> float:
        return laplacians.spacing(self.sphere)

    def reachable(self) -> Iterator[Grid]:
        yield from super().reachable()
        for level in range(1, self.sphere.nside.bit_length()):
            yield replace(self, sphere=self.sphere.coarser(2**level))

    def described(self) -> ir.Space:
        generators = np.array([generator.matrix for generator in self.space.group.linear_generators])
        return SphereSpace(self.sphere, self.space.group.name, generators)


class SphereSpace(ir.Space):
    """Its arrays and scipy matrices are over the pixels, in float64, and are built when first asked for."""

    sphere: Sphere

    def __init__(self, sphere: Sphere, group: str, generators: NDArray[np.float64]) -> None:
        super().__init__("S2", group, sphere.layout, (), generators, mirrored=False)
        del self.__dict__["points"]
        self.__dict__["sphere"] = sphere

    def __repr__(self) -> str:
        return f"<S2 on {self.sphere}, with the Laplacian {self.sphere.laplacian.kind}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SphereSpace, (self.sphere, self.group, self.generators)

    @functools.cached_property
    def points(self) -> NDArray[np.float64]:
        return meshes.vertices(self.sphere.samples)[meshes.vertex_of_pixel(self.sphere)]

    @functools.cached_property
    def areas(self) -> NDArray[np.float64]:
        """In steradians. These are the weights of `project`."""
        return np.asarray(self._merge.T @ laplacians.areas(self.sphere))

    @property
    def bound(self) -> float:
        """No eigenvalue exceeds this. `chebyshev` is a polynomial of 2 · laplacian / bound − 1."""
        return laplacians.bound(self.sphere)

    @property
    def nonzeros(self) -> int:
        """Of the matrix that kernels apply, in which each pole is one row."""
        graph = laplacians.graph(self.sphere)
        return len(graph.weights) + len(graph.mass)

    @functools.cached_property
    def mass(self) -> Any:
        """The inner product under which `laplacian` is symmetric. It is diagonal, except for `fem`."""
        from scipy import sparse

        lumped = sparse.diags_array(self._merge.T @ laplacians.graph(self.sphere).mass, format="csr")
        if self.sphere.laplacian.kind != "fem":
            return lumped
        return lumped - self._over_pixels(laplacians.overlaps(self.sphere).stiffness)

    @functools.cached_property
    def stiffness(self) -> Any:
        """mass · laplacian. The copies of a pole are drawn to their mean, at the rate `bound`."""
        from scipy import sparse

        graph = laplacians.graph(self.sphere)
        stiffness = self._over_pixels(graph.stiffness)
        if self.sphere.copies == 1:
            return stiffness
        apart = sparse.diags_array(self._merge.T @ graph.mass) - self._over_pixels(
            sparse.diags_array(graph.mass)
        )
        return stiffness + self.bound * apart

    @functools.cached_property
    def laplacian(self) -> Any:
        """A sparse matrix, with eigenvalues near ℓ(ℓ + 1). For `fem` it is dense, so a `LinearOperator`."""
        from scipy import sparse
        from scipy.sparse import linalg

        if self.sphere.laplacian.kind != "fem":
            return sparse.diags_array(1 / self.mass.diagonal(), format="csr") @ self.stiffness
        solve = linalg.splu(self.mass.tocsc()).solve
        inverse = linalg.LinearOperator(self.mass.shape, solve, solve, solve, np.float64, solve)
        return inverse @ linalg.aslinearoperator(self.stiffness)

    @functools.cached_property
    def _merge(self) -> Any:
        """Averages the pixels of each vertex."""
        from scipy import sparse

        vertex = meshes.vertex_of_pixel(self.sphere).astype(np.int32)
        places = vertex, np.arange(len(vertex), dtype=np.int32)
        return sparse.csr_array((1 / np.bincount(vertex)[vertex], places))

    def _over_pixels(self, matrix: Any) -> Any:
        return matrix if self.sphere.copies == 1 else (self._merge.T @ matrix @ self._merge).tocsr()
