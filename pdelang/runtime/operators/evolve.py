"""Launches the stencils of a PDE."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen import tiling
from pdelang.codegen.plans import EvolvePlan, StencilPlan, plan_evolve
from pdelang.ir import Evolve
from pdelang.runtime.operators.base import WINNER_TYPES, Argument, Gradients, Operator, strided


class EvolveOperator(Operator[Evolve]):
    @cached_property
    def plan(self) -> EvolvePlan:
        return plan_evolve(self.primitive, self.dialect)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u = inputs[0]
        kept = [
            torch.empty_like(u, dtype=WINNER_TYPES[term.winner_bytes] if term.kind == "maxplus" else u.dtype)
            for term, keeps in self._schedule(needs)
            if keeps
        ]
        return [torch.empty_like(u), *kept]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        schedule = self._schedule(needs)
        kept = iter(results[1:])
        saved = [next(kept) if keeps else None for _, keeps in schedule]
        call = _Call(self, inputs)
        u, spare = inputs[0], None
        for index, (term, _) in enumerate(schedule):
            later = len(schedule) - 1 - index
            if later and saved[index + 1] is not None and schedule[index + 1][0].kind != "maxplus":
                out = saved[index + 1]
            elif later % 2:
                # Terms write to this and to the result by turns, ending on the result.
                out = spare = torch.empty_like(u) if spare is None else spare
            else:
                out = results[0]
            assert out is not None
            call.forward(term, u, out, saved[index] if term.kind == "maxplus" else None)
            u = out
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        # The tables are built again, as they would outweigh a small field's winning taps.
        call = _Call(self, inputs)
        schedule, remaining = self._schedule(needs), list(kept)
        partials = call.partials() if any(needs[1:]) else None
        totals: list[Tensor] = []
        flowing: Tensor | None = grad
        for index, (term, keeps) in reversed(list(enumerate(schedule))):
            assert flowing is not None
            saved = remaining.pop() if keeps else inputs[0] if index == 0 else None
            flowing = call.backward(
                term, saved, flowing, partials if term.entries else None, index > 0 or needs[0]
            )
            if partials is not None and index % len(self.plan.stencils) == 0:
                round_totals = self.parameter_gradients(partials, inputs[1:])
                totals = (
                    [a + b for a, b in zip(totals, round_totals, strict=True)] if totals else round_totals
                )
        return [flowing, *totals] if totals else [flowing, *(None for _ in inputs[1:])]

    def _schedule(self, needs: Sequence[bool]) -> list[tuple[StencilPlan, bool]]:
        """Each application of a term, and whether it keeps its winning taps or else its own input."""
        training, slopes = any(needs), any(needs[1:])
        return [
            (term, training and (term.kind == "maxplus" or (index > 0 and reads_input(term, slopes))))
            for index, term in enumerate(self.plan.stencils * self.primitive.rounds)
        ]


def reads_input(term: StencilPlan, slopes: bool) -> bool:
    return term.kind == "log" or (slopes and bool(term.entries))


class _Call:
    """The tables and sizes that all kernels of one forward or backward pass share."""

    def __init__(self, operator: EvolveOperator, inputs: Sequence[Tensor]) -> None:
        self.operator = operator
        self.u = u = inputs[0]
        plan, layout = operator.plan, operator.primitive.layout
        self.images, self.channels = u.shape[:2]
        self.fibres = layout.fibres or 1
        depth, height, width = (1, 1, *u.shape[-layout.dimensions :])[-3:]
        self.extents = depth, height, width
        tables = u.new_empty(self.channels * plan.table_bytes, dtype=torch.uint8)
        operator.launch("build_tables", self.channels * len(plan.stencils), tables, *strided(inputs[1:]))
        self.field: tuple[Argument, ...] = (tables, self.channels, *self.extents)
        if operator.on_gpu:
            strips = self.fibres * tiling.count_tiles(self.extents, tiling.cuda_strip(layout.dimensions))
            self.blocks = -(-strips // tiling.STRIP_WARPS)
        else:
            self.blocks = 1
            self.scratch = u.new_empty(torch.get_num_threads() * plan.scratch_elements)

    def partials(self) -> Tensor:
        shape = self.channels, self.images * self.blocks, len(self.operator.plan.columns)
        return self.u.new_empty(shape, dtype=torch.float64)

    def forward(self, term: StencilPlan, u: Tensor, out: Tensor, winners: Tensor | None) -> None:
        launch, count = self.operator.launch, self.images * self.channels
        if not self.operator.on_gpu:
            tasks = count * tiling.count_tiles(self.extents, term.box.tile)
            launch(f"{term.name}_forward", tasks, *self.field, u, out, winners, self.scratch)
        elif term.tile:
            tasks = count * len(term.tile.staged) * tiling.count_tiles(self.extents, term.tile.extents)
            kernel = f"{term.name}_forward" if winners is None else f"{term.name}_track"
            launch(kernel, tasks, *self.field, u, out, winners, threads=term.tile.shape.threads)
        else:
            launch(f"{term.name}_forward", count * self.blocks, *self.field, u, out, winners)

    def backward(
        self, term: StencilPlan, saved: Tensor | None, grad: Tensor, partials: Tensor | None, spread: bool
    ) -> Tensor | None:
        """`saved` is the term's winning taps, or its input. Gives the input's gradient, with `spread`."""
        u, winners = (None, saved) if term.kind == "maxplus" else (saved, None)
        grad_u = torch.empty_like(grad) if spread else None

        def launch(kernel: str, *arguments: Argument) -> None:
            tasks = self.images * self.channels * self.blocks
            self.operator.launch(f"{term.name}_{kernel}", tasks, *self.field, *arguments)

        if not self.operator.on_gpu:
            launch("backward", u, winners, grad, grad_u, partials, self.scratch)
        elif term.kind == "log":
            bests, shares = torch.empty_like(grad), torch.empty_like(grad)
            launch("backward", u, winners, grad, partials, bests, shares)
            if spread:
                launch("gather", shares, grad_u, u, bests)
        elif (
            term.kind == "maxplus" and grad_u is not None and not torch.are_deterministic_algorithms_enabled()
        ):
            launch("backward", u, winners, grad, partials, grad_u.zero_())
        else:
            extra = (winners,) if term.kind == "maxplus" else ()
            if partials is not None:
                launch("backward", u, winners, grad, partials, *[None] * len(extra))
            if spread:
                launch("gather", grad, grad_u, *extra)
        return grad_u
