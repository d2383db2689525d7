"""The tiles of the semiring kernels, and the tables that a correlation's source holds."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from pdelang.codegen.dialect import Dialect
from pdelang.ir import Correlation, Product
from pdelang.ir.algebra import LINEAR

# From this many terms on, finding the winner within its group costs less than following every term.
_GROUPED = {"cpu": (256, 16), "cuda": (512, 8)}
# The numbers in a CPU task's panels, while they can stay in the first cache.
_PANELS = 8192


@dataclass(frozen=True)
class ProductPlan:
    """A CUDA block has `rows` by `columns` sums, or fewer columns where it records winners.

    A CPU task has `columns`, and a multiple of `rows`. Winners are followed by `group` terms at a time.
    A thread of a gathering backward pass has `owned` rows.
    """

    rows: int
    columns: int
    recording_columns: int
    group: int
    owned: int = 4


def index_bytes(choices: int) -> int:
    return 1 if choices <= 1 << 8 else 2 if choices <= 1 << 15 else 4


def plan_product(product: Product, dialect: Dialect) -> ProductPlan:
    algebra, on_gpu = product.algebra, dialect.target == "cuda"
    least, group = _GROUPED[dialect.target]
    # A winner is found again by its value, so that value must not depend on how the compiler rounds.
    if not (
        algebra.selective and algebra.plain and product.terms >= least and (on_gpu or product.features_last)
    ):
        group = 1
    if not on_gpu:
        columns = min(max(_PANELS // product.terms // 32 * 32, 64), 512)
        return ProductPlan(12, columns, columns, group)
    fitted = next(size for size in (16, 32, 64, 128) if size >= min(product.out_channels, 128))
    rows, columns = (128, fitted) if product.features_last else (fitted, 128)
    # A thread has registers for 64 words of state.
    cells = 256 * 64 * 4 // dialect.real_bytes // (2 if algebra.reduction == "log" else 1)
    return ProductPlan(rows, min(columns, cells // rows), min(columns, cells // rows // 2), group)


@dataclass(frozen=True)
class CorrelationPlan:
    """A thread sums `rows` rows at once. `reach` is along z, y and x.

    `runs` has (z, y, x, length, first tap), fibre after fibre from `first_run`. `readers` has the
    (fibre, neighbour) pairs that read each fibre, from `first_reader`. `sources` and `offsets` are padded.
    With `chains`, the CPU can take one channel at a time through a whole pass.
    """

    chains: bool
    rows: int
    reach: tuple[int, ...]
    lengths: list[int]
    runs: list[tuple[int, ...]]
    first_run: list[int]
    fibre_of_run: list[int]
    sources: list[list[int]]
    offsets: list[list[tuple[int, ...]]]
    readers: list[tuple[int, int]]
    first_reader: list[int]


def plan_correlation(correlation: Correlation) -> CorrelationPlan:
    fibres, neighbours, taps = correlation.table_shape[2:]
    offsets = [list(correlation.offsets(fibre)) for fibre in range(fibres)]
    runs: list[tuple[int, ...]] = [
        (*run, first)
        for own in correlation.runs
        for run, first in zip(own, itertools.accumulate((run[3] for run in own), initial=0), strict=False)
    ]
    readers: list[list[tuple[int, int]]] = [[] for _ in range(fibres)]
    for fibre, sources in enumerate(correlation.sources):
        for neighbour, source in enumerate(sources):
            readers[source].append((fibre, neighbour))
    simple = correlation.algebra.reduction in ("sum", "max", "min")
    return CorrelationPlan(
        chains=correlation.depthwise and (correlation.algebra == LINEAR or correlation.algebra.selective),
        rows=1 if correlation.layout.dimensions == 1 else 8 if simple else 4,
        reach=tuple(max(abs(offset[axis]) for own in offsets for offset in own) for axis in range(3)),
        lengths=sorted({run[3] for run in runs}),
        runs=runs,
        first_run=list(itertools.accumulate(map(len, correlation.runs), initial=0)),
        fibre_of_run=[fibre for fibre, own in enumerate(correlation.runs) for _ in own],
        sources=[[*own, *[0] * (neighbours - len(own))] for own in correlation.sources],
        offsets=[[*own, *[(0, 0, 0)] * (taps - len(own))] for own in offsets],
        readers=list(itertools.chain(*readers)),
        first_reader=list(itertools.accumulate(map(len, readers), initial=0)),
    )
