"""Launches the stencils of a PDE."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from torch import Tensor

from pdelang.codegen.fusion import Schedule
from pdelang.codegen.plans import EvolvePlan, plan_evolve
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
        terms = (self.plan.stencils[term] for term in self._schedule(needs).kept)
        dtypes = (WINNER_TYPES[term.winner_bytes] if term.kind == "maxplus" else None for term in terms)
        return [fresh(u), *(fresh(u, dtype=dtype) for dtype in dtypes)]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        out, *kept = results = self.allocate(inputs, needs)
        self._open_pass(inputs, None, out, kept).forward(self._schedule(needs).forward)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        # The tables are built again, as they would outweigh a small field's winning taps.
        grad_u = fresh(grad) if needs[0] else None
        links = self._schedule(needs).backward
        totals = self._open_pass(inputs, grad, grad_u, kept).backward(links, slopes=any(needs[1:]))
        return [grad_u, *totals] if totals else [grad_u, *(None for _ in inputs[1:])]

    def _open_pass(
        self, inputs: Sequence[Tensor], grad: Tensor | None, result: Tensor | None, kept: Sequence[Tensor]
    ) -> Pass:
        buffers = [None, inputs[0], grad, result, None, None, *kept]
        return (CudaPass if self.on_gpu else CpuPass)(self, self.plan, inputs, buffers)

    def _schedule(self, needs: Sequence[bool]) -> Schedule:
        return self._schedules[any(needs) + any(needs[1:])]

    @cached_property
    def _schedules(self) -> list[Schedule]:
        """Without gradients, with the input's alone, and with the parameters'."""
        return [self.plan.fusion.schedule(training=wanted > 0, slopes=wanted > 1) for wanted in range(3)]
