"""Launches the stencils of a PDE."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from pdelang.codegen.plans import EvolvePlan, StencilPlan, plan_evolve
from pdelang.ir import Evolve
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import WINNER_TYPES, Gradients, Operator
from pdelang.runtime.operators.passes import CpuPass, CudaPass, Link, Pass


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
        links, u = [], inputs[0]
        for index, (term, _) in enumerate(schedule):
            later = len(schedule) - 1 - index
            out = saved[index + 1] if later and schedule[index + 1][0].kind != "maxplus" else None
            if out is None:
                out = call.spare(later, results[0]) if later else results[0]
            links.append(Link(index, term, u, out, saved[index] if term.kind == "maxplus" else None))
            u = out
        call.forward(links)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        # The tables are built again, as they would outweigh a small field's winning taps.
        call = self._open_pass(inputs)
        grad_u = fresh(grad) if needs[0] else None
        links, remaining = [], list(kept)
        flowing: Tensor | None = grad
        for index, (term, keeps) in reversed(list(enumerate(self._schedule(needs)))):
            assert flowing is not None
            saved = remaining.pop() if keeps else inputs[0] if index == 0 else None
            out = call.spare(index, grad_u) if index else grad_u
            links.append(Link(index, term, flowing, out, saved))
            flowing = out
        totals = call.backward(links, slopes=any(needs[1:]))
        return [grad_u, *totals] if totals else [grad_u, *(None for _ in inputs[1:])]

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
