"""The taps of a sampled kernel, as the runs that the generated correlation sweeps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.ir.algebra import LINEAR, Algebra
from pdelang.ir.weighted import LONGEST_RUN

# Where each term takes an exponential or worse, loads matter little.
_LONGEST_COSTLY = 2


def correlation(convolve: ir.Convolve, algebra: Algebra, origin: str) -> ir.Correlation:
    """A tap is present where some coefficient weighs it. Absent neighbours come last in a row."""
    counts = [1 + int(np.flatnonzero(row).max(initial=0)) for row in (convolve.along != 0).any(axis=0)]
    return ir.Correlation(
        origin,
        algebra,
        convolve.layout,
        convolve.boundary,
        convolve.in_channels,
        convolve.out_channels,
        convolve.bias and algebra == LINEAR,
        tuple(row[:count] for row, count in zip(convolve.sources, counts, strict=True)),
        tuple(tuple(_runs(support, algebra)) for support in (convolve.basis != 0).any(axis=0)),
    )


def _runs(support: NDArray[np.bool_], algebra: Algebra) -> Iterator[tuple[int, int, int, int]]:
    support = support.reshape(*[1] * (3 - support.ndim), *support.shape).copy()
    z0, y0, x0 = (extent // 2 for extent in support.shape)
    if algebra.selective:
        # The first tap wins a tie.
        support[z0, y0, x0] = False
        yield 0, 0, 0, 1
    longest = LONGEST_RUN if algebra.reduction in ("sum", "max", "min") else _LONGEST_COSTLY
    for z, x in np.argwhere(support.any(axis=1)).tolist():
        edges = np.flatnonzero(np.diff(support[z, :, x], prepend=False, append=False)).tolist()
        for begin, end in zip(edges[::2], edges[1::2], strict=True):
            parts = -(-(end - begin) // longest)
            cuts = [begin + (end - begin) * part // parts for part in range(parts + 1)]
            yield from ((z - z0, y - y0, x - x0, stop - y) for y, stop in itertools.pairwise(cuts))
