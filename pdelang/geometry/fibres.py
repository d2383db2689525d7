"""The samples of a fibre along commuting generators, and what every sampled fibre provides."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pdelang.geometry.exponentials import exponentials
from pdelang.geometry.groups import Generator


@dataclass(frozen=True)
class Neighbours:
    """The fibres near each fibre, as `[fibre, neighbour]`. Neighbour 0 is the fibre itself.

    A short row is padded with the fibre itself, which is then not `present`. `logarithms` has a last axis
    for the fibre's generators, and `jacobians` is the determinant of the logarithm within the fibre.
    Those two have one row where all fibres agree.
    """

    sources: NDArray[np.int64]
    present: NDArray[np.bool_]
    logarithms: NDArray[np.float64]
    jacobians: NDArray[np.float64]


class Fibre(Protocol):
    @property
    def layout(self) -> tuple[tuple[str, int], ...]:
        """The noun and the length of each tensor axis."""

    @property
    def steps(self) -> tuple[float, ...]:
        """The usual distance between samples, along each of the fibre's generators."""

    @property
    def elements(self) -> NDArray[np.float64]:
        """The linear map `[fibre, n, n]` that carries the origin to each sample."""

    @property
    def inverses(self) -> NDArray[np.float64]: ...

    @property
    def areas(self) -> NDArray[np.float64]:
        """The measure of each sample within the fibre, with a mean of 1."""

    def neighbours(self, diameter: int) -> Neighbours: ...


@dataclass(frozen=True)
class Axis:
    """Sample k is exp((k − identity) · step · generator)."""

    generator: Generator
    noun: str
    length: int
    step: float
    identity: int = 0

    @functools.cached_property
    def periodic(self) -> bool:
        (period,) = self._powers([self.length])
        return bool(np.allclose(period, np.eye(len(period)), rtol=0, atol=1e-9))

    def elements(self, sign: int) -> NDArray[np.float64]:
        """The samples, or with the sign −1 their inverses. Quarter turns permute their entries exactly."""
        counts = np.arange(self.length) - self.identity
        if not self.periodic:
            return self._powers(sign * counts)
        quarters, rest = np.divmod(4 * counts, self.length)
        return self._powers(sign * quarters * self.length / 4) @ self._powers(sign * rest / 4)

    def shifts(self, diameter: int) -> list[int]:
        """The shifts within a window, nearest first. Around a period, each sample counts once."""
        shifts = sorted(range(-(diameter // 2), diameter // 2 + 1), key=abs)
        return shifts[: self.length] if self.periodic else shifts

    def _powers(self, counts: Sequence[float] | NDArray[np.floating | np.integer]) -> NDArray[np.float64]:
        powers, _ = exponentials(np.multiply.outer(np.multiply(counts, self.step), self.generator.matrix))
        whole = np.round(powers)
        return np.where(np.abs(powers - whole) < 1e-14, whole, powers) + 0.0


@dataclass(frozen=True)
class Lattice:
    """Even steps along commuting generators. With no axes it is the single fibre of Rⁿ."""

    dimensions: int
    axes: tuple[Axis, ...] = ()

    @property
    def layout(self) -> tuple[tuple[str, int], ...]:
        return tuple((axis.noun, axis.length) for axis in self.axes)

    @property
    def steps(self) -> tuple[float, ...]:
        return tuple(axis.step for axis in self.axes)

    @functools.cached_property
    def elements(self) -> NDArray[np.float64]:
        return self._products(1)

    @functools.cached_property
    def inverses(self) -> NDArray[np.float64]:
        return self._products(-1)

    @property
    def areas(self) -> NDArray[np.float64]:
        return np.ones(math.prod(axis.length for axis in self.axes))

    def shifts(self, diameter: int) -> NDArray[np.int64]:
        """`[neighbour, axis]`."""
        return np.array(
            list(itertools.product(*(axis.shifts(diameter) for axis in self.axes))), dtype=np.int64
        )

    def shifted(self, shifts: NDArray[np.int64]) -> NDArray[np.int64]:
        """What each shift reads, as `[fibre, shift]`. Past its ends, an axis wraps or is clamped."""
        sources = np.zeros((1, len(shifts)), dtype=np.int64)
        for axis, along in zip(self.axes, shifts.T, strict=True):
            there = np.arange(axis.length)[:, None] + along
            there = there % axis.length if axis.periodic else there.clip(0, axis.length - 1)
            sources = (sources[:, None] * axis.length + there).reshape(-1, len(shifts))
        return sources

    def neighbours(self, diameter: int) -> Neighbours:
        shifts = self.shifts(diameter)
        sources = self.shifted(shifts)
        logarithms = shifts[None].astype(np.float64) * np.array(self.steps, dtype=np.float64)
        return Neighbours(sources, np.ones(sources.shape, dtype=bool), logarithms, np.ones((1, len(shifts))))

    def _products(self, sign: int) -> NDArray[np.float64]:
        n = self.dimensions
        products = np.eye(n)[None]
        for axis in self.axes:
            products = (products[:, None] @ axis.elements(sign)).reshape(-1, n, n)
        return products
