"""One forward or backward pass over a PDE's stencils, on each target."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import Tensor

from pdelang.codegen import tiling
from pdelang.codegen.dialect import THREADS
from pdelang.codegen.fusion import EVEN, ODD, RESULT, Link
from pdelang.codegen.plans import EvolvePlan, StencilPlan
from pdelang.ir import Evolve
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import CACHED_BYTES, Argument, Operator, keeps_threads_busy, strided

# A channel that the cache cannot keep goes slab by slab, and each slab computes its margins again.
_SLAB_ROWS, _SLAB_PER_MARGIN = 64, 16


class Pass(ABC):
    """Holds the tables that all of its kernels share, and the `buffers` that its links name."""

    def __init__(
        self,
        operator: Operator[Evolve],
        plan: EvolvePlan,
        inputs: Sequence[Tensor],
        buffers: list[Tensor | None],
    ) -> None:
        self.operator, self.launch, self.plan, self.buffers = operator, operator.launch, plan, buffers
        self.layout = operator.primitive.layout
        self.u, *self.parameters = inputs
        self.images, self.channels, *sizes = self.u.shape
        self.count = self.images * self.channels
        depth, height, width = (1, 1, *sizes[-self.layout.dimensions :])[-3:]
        self.extents = depth, height, width
        self.tables = fresh(self.u, (self.channels * plan.table_bytes,), torch.uint8)
        self.field: tuple[Argument, ...] = (self.tables, self.channels, *self.extents)
        self._divide()

    def _build_tables(self, *options: Argument) -> None:
        tasks = self.channels * len(self.plan.stencils)
        self.launch("build_tables", tasks, self.tables, *options, *strided(self.parameters))

    def _add_whole_spares(self, links: Sequence[Link]) -> None:
        self.buffers[EVEN] = self.buffers[RESULT]
        for link in links[:-1]:
            if self.buffers[link.result] is None:
                self.buffers[link.result] = fresh(self.u)

    @abstractmethod
    def _divide(self) -> None:
        """Chooses the tasks."""

    @abstractmethod
    def forward(self, links: tuple[Link, ...]) -> None: ...

    @abstractmethod
    def backward(self, links: tuple[Link, ...], *, slopes: bool) -> list[Tensor]:
        """With `slopes`, it gives the parameters' gradients."""


class CpuPass(Pass):
    def _divide(self) -> None:
        self.threads = threads = torch.get_num_threads()
        terms, margins = self.plan.stencils, self.plan.fusion.margins
        busy = keeps_threads_busy(self.count, threads)
        tiles = 1 if busy else min(tiling.count_tiles(self.extents, term.box.usual_tile) for term in terms)
        # Whether each task takes a whole channel through all the links.
        self.chained = tiles == 1
        self.parts = min(threads // math.gcd(threads, self.count), tiles)
        self.slab, self.margin = self.extents[1], 0
        if self.chained and margins and self.u.nbytes > CACHED_BYTES * self.count:
            # The first term's rows then fill whole tiles.
            slab = tiling.round_up(_SLAB_PER_MARGIN * margins[0], _SLAB_ROWS) - 2 * margins[0]
            if 0 < 2 * slab <= self.slab:
                self.slab, self.margin = slab, margins[0]

    def forward(self, links: tuple[Link, ...]) -> None:
        self._build_tables(0)
        if self.chained:
            return self._launch("forward", links, 1)
        self._add_whole_spares(links)
        for link in links:
            self._launch("forward", (link,), self.parts)
        return None

    def backward(self, links: tuple[Link, ...], *, slopes: bool) -> list[Tensor]:
        self._build_tables(1)
        # Each part costs a copy of the gradient.
        parts = min(self.parts, max(1, self.threads // max(self.count, 1)))
        shape = self.channels, parts * self.images, len(self.plan.columns)
        partials = self.u.new_empty(shape, dtype=torch.float64) if slopes else None
        if parts == 1:
            self._launch("backward", links, 1, partials, 1)
        else:
            self._add_whole_spares(links)
            copies = fresh(self.u, (parts, *self.u.shape))
            self.buffers.append(copies)
            for number, link in enumerate(links):
                result = self.buffers[link.result]
                filled = link if result is None else link._replace(result=len(self.buffers) - 1)
                self._launch("backward", (filled,), parts, partials, int(number == 0))
                if result is not None:
                    torch.sum(copies, 0, out=result)
        return [] if partials is None else self.operator.parameter_gradients(partials, self.parameters)

    def _launch(self, kernel: str, links: tuple[Link, ...], parts: int, *arguments: Argument) -> None:
        words = array("q", bytes(16 * len(self.buffers)))
        words[::2] = array("q", [0 if buffer is None else buffer.data_ptr() for buffer in self.buffers])
        (depth, _, width), rows = self.extents, self.slab + 2 * self.margin
        # The spares between the links of a chain lie in each worker's room, after the terms' scratch.
        spare = tiling.round_up((self.layout.fibres or 1) * depth * rows * width, tiling.LANES)
        (listed, spares), room = _listed(links), self.plan.scratch_elements
        for buffer in spares:
            words[2 * buffer], words[2 * buffer + 1] = room, rows
            room += spare
        chain = words.buffer_info()[0], listed.buffer_info()[0], len(links), self.slab, self.margin, parts
        tasks = self.count * parts
        self.operator.launch_in_rooms(kernel, tasks, self.threads, room, *self.field, *chain, *arguments)


@lru_cache(maxsize=1024)
def _listed(links: tuple[Link, ...]) -> tuple[array[int], set[int]]:
    """The links as a kernel reads them, and the spares between them."""
    return array("q", itertools.chain(*links)), {link.result for link in links[:-1]} & {EVEN, ODD}


class CudaPass(Pass):
    def _divide(self) -> None:
        strips = tiling.count_tiles(self.extents, tiling.cuda_strip(self.layout.dimensions))
        self.strip_blocks = -(-strips * (self.layout.fibres or 1) // (THREADS // tiling.WARP))

    def forward(self, links: tuple[Link, ...]) -> None:
        self._build_tables()
        for term, u, out, saved in self._resolved(links):
            if term.tile:
                tracks = saved is not None and term.kind == "maxplus"
                self._on_tiles(term, "track" if tracks else "forward", self.extents, u, out, saved)
            else:
                self._on_strips(term, "forward", u, out, saved)

    def backward(self, links: tuple[Link, ...], *, slopes: bool) -> list[Tensor]:
        self._build_tables()
        partials = self._partials() if slopes else None
        totals: list[Tensor] = []
        for term, grad, grad_u, saved in self._resolved(links):
            self._adjoint(term, saved, grad, grad_u, partials if term.entries else None)
            if partials is not None and term.index == 0:
                found = self.operator.parameter_gradients(partials, self.parameters)
                totals = [a + b for a, b in zip(totals, found, strict=True)] if totals else found
        return totals

    def _resolved(
        self, links: Sequence[Link]
    ) -> Iterator[tuple[StencilPlan, Tensor, Tensor | None, Tensor | None]]:
        """Each link's term, source, result and saved buffer."""
        self._add_whole_spares(links)
        for link in links:
            source = self.buffers[link.source]
            assert source is not None
            yield self.plan.stencils[link.term], source, self.buffers[link.result], self.buffers[link.saved]

    def _partials(self) -> Tensor:
        """Room for one round's partial sums of the parameters' gradients: `[channel, row, column]`."""
        blocks = {
            _tile_blocks(term, self.extents) if term.tiled_slopes else self.strip_blocks
            for term in self.plan.stencils
            if term.entries
        }
        shape = self.channels, self.images * max(blocks), len(self.plan.columns)
        # A term with fewer blocks leaves rows unwritten.
        return (self.u.new_empty if len(blocks) == 1 else self.u.new_zeros)(shape, dtype=torch.float64)

    def _adjoint(
        self,
        term: StencilPlan,
        saved: Tensor | None,
        grad: Tensor,
        grad_u: Tensor | None,
        partials: Tensor | None,
    ) -> None:
        outputs: tuple[Tensor | None, ...] = ()
        gathered: tuple[Tensor | None, ...] = (grad, grad_u)
        if term.kind == "log":
            outputs = bests, shares = fresh(grad), fresh(grad)
            gathered = shares, grad_u, saved, bests
        elif (
            term.kind == "maxplus" and grad_u is not None and not torch.are_deterministic_algorithms_enabled()
        ):
            outputs, grad_u = (grad_u.zero_(),), None
        elif term.kind == "maxplus":
            outputs, gathered = (None,), (grad, grad_u, saved)

        if partials is not None or any(output is not None for output in outputs):
            rows = 0 if partials is None else partials.shape[1] // max(self.images, 1)
            if term.tiled_slopes:
                self._on_tiles(term, "backward", self.extents, saved, grad, partials, rows, *outputs)
            else:
                self._on_strips(term, "backward", saved, grad, partials, rows, *outputs)
        if grad_u is not None and term.tile and term.transposed_taps:
            depth, height, width = (n + 2 * r for n, r in zip(self.extents, term.tile.radii, strict=True))
            spread = grad.new_empty((self.count, self.layout.fibres or 1, depth, height, width))
            self._on_tiles(term, "spread", (depth, height, width), grad, spread)
            self._on_strips(term, "fold", spread, grad_u)
        elif grad_u is not None:
            self._on_strips(term, "gather", *gathered)

    def _on_strips(self, term: StencilPlan, kernel: str, *arguments: Argument) -> None:
        self.launch(f"{term.name}_{kernel}", self.count * self.strip_blocks, *self.field, *arguments)

    def _on_tiles(self, term: StencilPlan, kernel: str, covered: tiling.Triple, *arguments: Argument) -> None:
        assert term.tile is not None
        blocks = self.count * _tile_blocks(term, covered)
        self.launch(f"{term.name}_{kernel}", blocks, *self.field, *arguments, threads=term.tile.shape.threads)


def _tile_blocks(term: StencilPlan, extents: tiling.Triple) -> int:
    assert term.tile is not None
    return len(term.tile.staged) * tiling.count_tiles(extents, term.tile.extents)
