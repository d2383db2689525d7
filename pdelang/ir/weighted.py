"""The steps with trained weights, and the kernels that they run on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pdelang.ir.algebra import LINEAR, Algebra
from pdelang.ir.fields import Boundary, Layout

# A run's weights stay in registers.
LONGEST_RUN = 7


@dataclass(frozen=True)
class Mix:
    """A trained linear combination of channels."""

    origin: str
    in_channels: int
    out_channels: int
    bias: bool


@dataclass(frozen=True)
class Product:
    """`mix` in a semiring: out[o] = ⊕ over i of weight[o, i] ⊙ u[i]. A bias is one more channel of both.

    With `features_last` a field is `[rows, channels]`.
    """

    origin: str
    algebra: Algebra
    in_channels: int
    out_channels: int
    bias: bool
    features_last: bool

    @property
    def terms(self) -> int:
        return self.in_channels + self.bias


@dataclass(frozen=True)
class Correlation:
    """out[o, f, x] = ⊕ over i, n, j of table[o, i, f, n, j] ⊙ u[i, sources[f][n], x + offset j of fibre f].

    It is depthwise where `out_channels` is None: the table then has one i, which stands for channel o.
    A run (z, y, x, length) is that many offsets, rising along y. Rows of `sources` and `runs` are ragged.
    """

    origin: str
    algebra: Algebra
    layout: Layout
    boundary: Boundary
    in_channels: int
    out_channels: int | None
    bias: bool
    sources: tuple[tuple[int, ...], ...]
    runs: tuple[tuple[tuple[int, int, int, int], ...], ...]

    @property
    def depthwise(self) -> bool:
        return self.out_channels is None

    @cached_property
    def table_shape(self) -> tuple[int, ...]:
        channels = (self.out_channels, self.in_channels) if self.out_channels else (self.in_channels, 1)
        taps = max(sum(run[3] for run in own) for own in self.runs)
        return *channels, len(self.runs), max(map(len, self.sources)), taps

    @cached_property
    def of_exponentials(self) -> Correlation | None:
        """The linear correlation that exp(mu x) turns this one into, if any, with the same order of taps."""
        if self.algebra.reduction != "log" or not self.algebra.plain:
            return None
        return replace(self, algebra=LINEAR, runs=tuple(map(_joined, self.runs)))

    def offsets(self, fibre: int) -> Iterator[tuple[int, ...]]:
        return ((z, y + step, x) for z, y, x, length in self.runs[fibre] for step in range(length))


def _joined(runs: tuple[tuple[int, int, int, int], ...]) -> tuple[tuple[int, int, int, int], ...]:
    joined = [runs[0]]
    for run in runs[1:]:
        z, y, x, length = joined[-1]
        if run[:3] == (z, y + length, x) and length + run[3] <= LONGEST_RUN:
            joined[-1] = z, y, x, length + run[3]
        else:
            joined.append(run)
    return tuple(joined)


@dataclass(frozen=True)
class Bank:
    """Correlate a padded field with kernels `[out_channels, kernels, in_channels, *extents]`.

    The result has one fibre for each kernel and then, if `reflected`, one for each kernel's point
    reflection. Every kernel is zero outside the samples of `support`.
    """

    origin: str
    in_channels: int
    out_channels: int
    kernels: int
    reflected: bool
    extents: tuple[int, ...]
    support: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Lift:
    """Bank a field on the base space with a trained kernel, once for each fibre of `layout`.

    The weight has the shape `[out_channels, in_channels, *coefficients]`. `basis[k, f]` is the kernel
    that its k-th coefficient gives at fibre f, sampled on a grid of odd extents.
    """

    in_channels: int
    out_channels: int
    layout: Layout
    boundary: Boundary
    coefficients: tuple[int, ...]
    basis: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Convolve:
    """A group correlation with a trained kernel. It is depthwise where `out_channels` is None.

    The weight has the shape `[out_channels, in_channels, *coefficients]`, or `[in_channels, 1, ...]`.
    Output fibre f reads fibre `sources[f][n]` with the kernel Σ c[j, k] · `along[j, f, n]` · `basis[k, f]`,
    sampled on a grid of odd extents, where c[j, k] is coefficient number `ties[j, k]`. `along` includes
    the measure, and is 0 at absent taps. Lowering adds the same sum as a `correlation`.
    """

    in_channels: int
    out_channels: int | None
    bias: bool
    layout: Layout
    boundary: Boundary
    coefficients: tuple[int, ...]
    sources: tuple[tuple[int, ...], ...]
    ties: NDArray[np.int64]
    along: NDArray[np.float64]
    basis: NDArray[np.float64]
    correlation: Correlation | None = None

    @property
    def suits_torch(self) -> bool:
        """Whether it is dense and linear, as torch's own convolution is."""
        return bool(self.out_channels) and (self.correlation is None or self.correlation.algebra == LINEAR)


@dataclass(frozen=True)
class BatchNorm:
    channels: int
    layout: Layout
