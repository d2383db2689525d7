"""Launches the stencils of a PDE."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from pdelang.codegen.plans import EvolvePlan, StencilPlan, plan_evolve
from pdelang.ir import Evolve
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import WINNER_TYPES, Gradients, Operator
from pdelang.runtime.operators.passes import CpuPass, CudaPass, Pass


class EvolveOperator(Operator[Evolve]):
    @cached_property
    def plan(self) -> EvolvePlan:
        return plan_evolve(self.primitive, self.dialect)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u = inputs[0]
        kept = [
            fresh(u, dtype=WINNER_TYPES[term.winner_bytes] if term.kind == "maxplus" else u.dtype)
            for term, keeps in self._schedule(needs)
            if keeps
        ]
        return [fresh(u), *kept]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        schedule = self._schedule(needs)
        kept = iter(results[1:])
        saved = [next(kept) if keeps else None for _, keeps in schedule]
        call = self._open_pass(inputs)
        u, spare = inputs[0], None
        for index, (term, _) in enumerate(schedule):
            later = len(schedule) - 1 - index
            if later and saved[index + 1] is not None and schedule[index + 1][0].kind != "maxplus":
                out = saved[index + 1]
            elif later % 2:
                # Terms write to this and to the result by turns, ending on the result.
                out = spare = fresh(u) if spare is None else spare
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
        call = self._open_pass(inputs)
        schedule, remaining = self._schedule(needs), list(kept)
        partials = call.partials() if any(needs[1:]) else None
        totals: list[Tensor] = []
        flowing: Tensor | None = grad
        for index, (term, keeps) in reversed(list(enumerate(schedule))):
            assert flowing is not None
            saved = remaining.pop() if keeps else inputs[0] if index == 0 else None
            incoming, flowing = flowing, fresh(grad) if index > 0 or needs[0] else None
            call.backward(term, saved, incoming, flowing, partials if term.entries else None)
            if partials is not None and index % len(self.plan.stencils) == 0:
                round_totals = self.parameter_gradients(partials, inputs[1:])
                totals = (
                    [a + b for a, b in zip(totals, round_totals, strict=True)] if totals else round_totals
                )
        return [flowing, *totals] if totals else [flowing, *(None for _ in inputs[1:])]

    def _open_pass(self, inputs: Sequence[Tensor]) -> Pass:
        return (CudaPass if self.on_gpu else CpuPass)(self, self.plan, inputs)

    def _schedule(self, needs: Sequence[bool]) -> list[tuple[StencilPlan, bool]]:
        """Each application of a term, and whether it keeps its winning taps or else its own input."""
        training, slopes = any(needs), any(needs[1:])
        return [
            (term, training and (term.kind == "maxplus" or (index > 0 and _reads_input(term, slopes))))
            for index, term in enumerate(self.plan.stencils * self.primitive.rounds)
        ]


def _reads_input(term: StencilPlan, slopes: bool) -> bool:
    return term.kind == "log" or (slopes and bool(term.entries))
