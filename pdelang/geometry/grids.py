"""The samples of a space, and the relative poses of a window's taps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.geometry.exponentials import exponentials
from pdelang.geometry.fibres import Fibre, Lattice, Neighbours
from pdelang.geometry.groups import Generator
from pdelang.geometry.spaces import Space

# Membership of a ball is inclusive, with this relative slack: rounding on its edge would break symmetry.
SLACK = 1e-9


@dataclass(frozen=True)
class Window:
    """Diameters: `fibre` in samples, and `spatial` in the units of the spacing."""

    fibre: int
    spatial: int


@dataclass(frozen=True)
class Grid:
    """`spacing` is in the tensor's axis order, which is the reverse of the coordinates'."""

    space: Space
    fibre: Fibre
    spacing: tuple[float, ...]

    @property
    def layout(self) -> ir.Layout:
        return ir.Layout(len(self.spacing), self.fibre.layout)

    @property
    def fibres(self) -> int | None:
        return self.layout.fibres

    @property
    def base(self) -> Grid:
        return Grid(self.space.base, Lattice(len(self.spacing)), self.spacing)

    @property
    def unit(self) -> float:
        """The length to which the initial weights of a trainable metric are fitted."""
        return 1.0

    def reachable(self) -> Iterator[Grid]:
        """The grids that a field may be on where this one is declared."""
        yield self
        yield self.base

    def described(self) -> ir.Space:
        space, elements = self.space, self.fibre.elements
        forward = 0 if len(self.spacing) == 2 else -1
        return ir.Space(
            space.name,
            space.group.name,
            self.layout,
            self.spacing,
            _stacked(space.group.linear_generators if self.spacing else (), space.group.dimensions),
            mirrored=bool(space.group.mirrors),
            elements=elements.copy() if space.kind == "principal" else None,
            points=elements[:, :, forward].copy() if space.kind == "M" else None,
        )

    def reach(self, radius: float) -> tuple[int, ...]:
        """The most whole samples along each axis that lie within `radius` in some fibre's frame."""
        stretch = np.linalg.norm(self.fibre.elements, axis=2).max(axis=0)[::-1]
        return tuple(int(extent) for extent in radius * (1 + SLACK) * stretch / self.spacing)

    def box(self, radius: float) -> NDArray[np.int64]:
        """The offsets `[tap, axis]` within that reach, in lexicographic order."""
        return np.array(list(itertools.product(*(range(-n, n + 1) for n in self.reach(radius)))))

    def in_frames(self, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """The offsets' components in each fibre's frame: `[fibre, tap, coordinate]`."""
        positions = (offsets * np.array(self.spacing, dtype=np.float64))[:, ::-1]
        # A matrix product may fuse its operations, and then differ in the last bit under a quarter turn.
        components: NDArray[np.float64] = (self.fibre.inverses[:, None] * positions[:, None]).sum(axis=-1)
        return components

    def motions(self, neighbours: Neighbours) -> NDArray[np.float64]:
        """The logarithm of the linear part of p⁻¹q, as a matrix: `[fibre or 1, neighbour, n, n]`."""
        return np.tensordot(neighbours.logarithms, _stacked(self.space.fibre, len(self.spacing)), 1)

    def logarithms(self, neighbours: Neighbours, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """log(p⁻¹q) in the frame: `[fibre, neighbour, offset, coordinate]`.

        On M2, half a turn has two logarithms. Each is the other's negative, so no metric tells them apart.
        """
        _, means = exponentials(self.motions(neighbours))
        linear = self.in_frames(offsets)[:, None] @ np.linalg.inv(means).swapaxes(-1, -2)
        along = neighbours.logarithms[:, :, None]
        return np.concatenate(
            [linear, np.broadcast_to(along, (*linear.shape[:-1], along.shape[-1]))], axis=-1
        )

    def measure(self, neighbours: Neighbours) -> NDArray[np.float64]:
        """The invariant measure of a sample q in the frame of p, and 0 for padding: `[fibre, neighbour]`."""
        measure: NDArray[np.float64] = self.fibre.areas[neighbours.sources] / self._growth(neighbours)
        return measure * neighbours.present

    def jacobians(self, neighbours: Neighbours) -> NDArray[np.float64]:
        """|det D log|. Where volumes grow, it is the part that p⁻¹q and q⁻¹p share, which adds no drift."""
        _, means = exponentials(self.motions(neighbours))
        spatial: NDArray[np.float64] = np.sqrt(self._growth(neighbours)) / np.abs(np.linalg.det(means))
        return spatial * neighbours.jacobians

    def _growth(self, neighbours: Neighbours) -> NDArray[np.float64]:
        """The determinant of the linear part of p⁻¹q."""
        growth: NDArray[np.float64] = np.exp(np.trace(self.motions(neighbours), axis1=-2, axis2=-1))
        return growth


@functools.lru_cache(maxsize=256)
def description(grid: Grid) -> ir.Space:
    """Cached, because the IR compares spaces by identity."""
    return grid.described()


def _stacked(generators: tuple[Generator, ...], n: int) -> NDArray[np.float64]:
    return np.array([generator.matrix for generator in generators], dtype=np.float64).reshape(
        len(generators), n, n
    )
