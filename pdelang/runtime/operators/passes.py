"""One forward or backward pass over a PDE's stencils, on each target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.codegen import tiling
from pdelang.codegen.dialect import THREADS
from pdelang.codegen.plans import EvolvePlan, StencilPlan
from pdelang.ir import Evolve
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Operator, strided


class Pass(ABC):
    """Builds the tables that all of its kernels share."""

    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        self.launch, self.plan, self.layout = operator.launch, plan, operator.primitive.layout
        self.u = u = inputs[0]
        self.images, self.channels = u.shape[:2]
        self.count = self.images * self.channels
        depth, height, width = (1, 1, *u.shape[-self.layout.dimensions :])[-3:]
        self.extents = depth, height, width
        tables = u.new_empty(self.channels * plan.table_bytes, dtype=torch.uint8)
        self.launch("build_tables", self.channels * len(plan.stencils), tables, *strided(inputs[1:]))
        self.field: tuple[Argument, ...] = (tables, self.channels, *self.extents)

    @abstractmethod
    def partials(self) -> Tensor:
        """Room for the partial sums of the parameters' gradients: `[channel, row, column]`."""

    @abstractmethod
    def forward(self, term: StencilPlan, u: Tensor, out: Tensor, winners: Tensor | None) -> None: ...

    @abstractmethod
    def backward(
        self,
        term: StencilPlan,
        saved: Tensor | None,
        grad: Tensor,
        grad_u: Tensor | None,
        partials: Tensor | None,
    ) -> None:
        """Fills `grad_u` and the term's `partials`. `saved` is its winning taps, or else its input."""


class CpuPass(Pass):
    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        super().__init__(operator, plan, inputs)
        self.threads = torch.get_num_threads()
        self.parts = max(1, self.threads // max(self.count, 1))
        self.scratch = self.u.new_empty(self.threads * plan.scratch_elements)

    def partials(self) -> Tensor:
        shape = self.channels, self.parts * self.images, len(self.plan.columns)
        return self.u.new_empty(shape, dtype=torch.float64)

    def forward(self, term: StencilPlan, u: Tensor, out: Tensor, winners: Tensor | None) -> None:
        self._launch(f"{term.name}_forward", tiling.count_tiles(self.extents, term.box.tile), u, out, winners)

    def backward(
        self,
        term: StencilPlan,
        saved: Tensor | None,
        grad: Tensor,
        grad_u: Tensor | None,
        partials: Tensor | None,
    ) -> None:
        copies = fresh(grad, (self.parts, *grad.shape)) if grad_u is not None and self.parts > 1 else None
        filled = grad_u if copies is None else copies
        self._launch(f"{term.name}_backward", self.parts, saved, grad, filled, partials, self.parts)
        if copies is not None:
            torch.sum(copies, 0, out=grad_u)

    def _launch(self, kernel: str, tasks: int, *arguments: Argument) -> None:
        self.launch(kernel, self.count * tasks, *self.field, *arguments, self.scratch, workers=self.threads)


class CudaPass(Pass):
    def __init__(self, operator: Operator[Evolve], plan: EvolvePlan, inputs: Sequence[Tensor]) -> None:
        super().__init__(operator, plan, inputs)
        strips = tiling.count_tiles(self.extents, tiling.cuda_strip(self.layout.dimensions))
        self.strip_blocks = -(-strips * (self.layout.fibres or 1) // (THREADS // tiling.WARP))

    def partials(self) -> Tensor:
        blocks = {
            _tile_blocks(term, self.extents) if term.tiled_slopes else self.strip_blocks
            for term in self.plan.stencils
            if term.entries
        }
        shape = self.channels, self.images * max(blocks), len(self.plan.columns)
        # A term with fewer blocks leaves rows unwritten.
        return (self.u.new_empty if len(blocks) == 1 else self.u.new_zeros)(shape, dtype=torch.float64)

    def forward(self, term: StencilPlan, u: Tensor, out: Tensor, winners: Tensor | None) -> None:
        if term.tile:
            self._on_tiles(term, "forward" if winners is None else "track", self.extents, u, out, winners)
        else:
            self._on_strips(term, "forward", u, out, winners)

    def backward(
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
