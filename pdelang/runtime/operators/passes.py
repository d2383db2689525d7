"""One forward or backward pass over a PDE's stencils, on each target."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pdelang.codegen import tiling
from pdelang.codegen.dialect import THREADS
from pdelang.codegen.plans import EvolvePlan, StencilPlan
from pdelang.ir import Evolve
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Operator, strided

# With so many channels for each thread that idles at the end, the cache gains more than the idling loses.
_CHAINED_PER_IDLE = 8
# A larger channel goes slab by slab, and each slab computes its margins again.
_CACHED_BYTES, _SLAB_ROWS, _SLAB_PER_MARGIN = 1 << 20, 64, 16


class Link(NamedTuple):
    """An application of a term, or of its adjoint. `saved` is its winning taps, or else the term's input."""

    number: int
    term: StencilPlan
    source: Tensor
    result: Tensor | None
    saved: Tensor | None


class Pass(ABC):
    """Holds the tables that all of its kernels share."""

    slabbed = False

    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        self.operator, self.launch, self.plan = operator, operator.launch, plan
        self.layout = operator.primitive.layout
        self.u = u = inputs[0]
        self.parameters = inputs[1:]
        self.images, self.channels = u.shape[:2]
        self.count = self.images * self.channels
        depth, height, width = (1, 1, *u.shape[-self.layout.dimensions :])[-3:]
        self.extents = depth, height, width
        self.tables = fresh(u, (self.channels * plan.table_bytes,), torch.uint8)
        self.field: tuple[Argument, ...] = (self.tables, self.channels, *self.extents)
        self.spares: dict[int, Tensor] = {}

    def _build_tables(self, *options: Argument) -> None:
        tasks = self.channels * len(self.plan.stencils)
        self.launch("build_tables", tasks, self.tables, *options, *strided(self.parameters))

    def spare(self, later: int, result: Tensor | None) -> Tensor:
        """Room for a field that `later` more links turn into the result. Two take turns."""
        if later % 2 == 0 and result is not None and not self.slabbed:
            return result
        if later % 2 not in self.spares:
            self.spares[later % 2] = self._new_spare()
        return self.spares[later % 2]

    def _new_spare(self) -> Tensor:
        return fresh(self.u)

    @abstractmethod
    def forward(self, links: Sequence[Link]) -> None: ...

    @abstractmethod
    def backward(self, links: Sequence[Link], *, slopes: bool) -> list[Tensor]:
        """With `slopes`, it gives the parameters' gradients."""


class CpuPass(Pass):
    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        super().__init__(operator, plan, inputs)
        self.threads = threads = torch.get_num_threads()
        self.scratch = self.u.new_empty(threads * plan.scratch_elements)
        idle = -self.count % threads
        tiles = min(tiling.count_tiles(self.extents, term.box.tile) for term in plan.stencils) if idle else 1
        # Whether each task takes a whole channel through all the links.
        self.chained = _CHAINED_PER_IDLE * idle <= self.count or tiles == 1
        self.parts = 1 if self.chained else min(threads // math.gcd(threads, self.count), tiles)
        height = self.slab = self.extents[1]
        self.margin = 0
        if self.chained and plan.margins and self.u.nbytes > _CACHED_BYTES * self.count:
            # The first term's rows then fill whole tiles.
            slab = tiling.round_up(_SLAB_PER_MARGIN * plan.margins[0], _SLAB_ROWS) - 2 * plan.margins[0]
            if 0 < 2 * slab <= height:
                self.slabbed, self.slab, self.margin = True, slab, plan.margins[0]

    def _new_spare(self) -> Tensor:
        depth, _, width = self.extents
        own = self.threads, self.layout.fibres or 1, depth, self.slab + 2 * self.margin, width
        return fresh(self.u, own if self.chained else None)

    def forward(self, links: Sequence[Link]) -> None:
        self._build_tables(0)
        for chain in [links] if self.chained else ([link] for link in links):
            self._launch("forward", chain, self.parts)

    def backward(self, links: Sequence[Link], *, slopes: bool) -> list[Tensor]:
        self._build_tables(1)
        # Each part costs a copy of the gradient.
        parts = min(self.parts, max(1, self.threads // max(self.count, 1)))
        shape = self.channels, parts * self.images, len(self.plan.columns)
        partials = self.u.new_zeros(shape, dtype=torch.float64) if slopes else None
        if parts == 1:
            self._launch("backward", links, 1, partials)
        else:
            copies = fresh(self.u, (parts, *self.u.shape))
            for link in links:
                filled = link if link.result is None else link._replace(result=copies)
                self._launch("backward", [filled], parts, partials)
                if link.result is not None:
                    torch.sum(copies, 0, out=link.result)
        return [] if partials is None else self.operator.parameter_gradients(partials, self.parameters)

    def _launch(self, kernel: str, links: Sequence[Link], parts: int, *arguments: Argument) -> None:
        spares = [id(spare) for spare in self.spares.values()] if self.chained else []
        words, rows = array("q"), self.slab + 2 * self.margin
        for number, term, *buffers in links:
            words.extend((term.index, self.plan.margins[number] if self.plan.margins and self.slabbed else 0))
            for buffer in buffers:
                words.extend((0, 0) if buffer is None else (buffer.data_ptr(), rows * (id(buffer) in spares)))
        chain = words.buffer_info()[0], len(links), self.slab, self.margin, parts, self.scratch
        self.launch(kernel, self.count * parts, *self.field, *chain, *arguments, workers=self.threads)


class CudaPass(Pass):
    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        super().__init__(operator, plan, inputs)
        strips = tiling.count_tiles(self.extents, tiling.cuda_strip(self.layout.dimensions))
        self.strip_blocks = -(-strips * (self.layout.fibres or 1) // (THREADS // tiling.WARP))

    def forward(self, links: Sequence[Link]) -> None:
        self._build_tables()
        for _, term, u, out, winners in links:
            if term.tile:
                self._on_tiles(term, "forward" if winners is None else "track", self.extents, u, out, winners)
            else:
                self._on_strips(term, "forward", u, out, winners)

    def backward(self, links: Sequence[Link], *, slopes: bool) -> list[Tensor]:
        self._build_tables()
        partials = self._partials() if slopes else None
        totals: list[Tensor] = []
        for _, term, grad, grad_u, saved in links:
            self._adjoint(term, saved, grad, grad_u, partials if term.entries else None)
            if partials is not None and term.index == 0:
                found = self.operator.parameter_gradients(partials, self.parameters)
                totals = [a + b for a, b in zip(totals, found, strict=True)] if totals else found
        return totals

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
