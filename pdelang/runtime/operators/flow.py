"""Launches the steps of a flow. Training keeps every √n-th of n states, and computes the others again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen.plans import parameters_of
from pdelang.codegen.render import render
from pdelang.codegen.sweeps import FlowPlan, plan_flow
from pdelang.ir import Evolve, Flow
from pdelang.runtime.backends import Module
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Gradients, Operator, load
from pdelang.runtime.operators.evolve import EvolveOperator
from pdelang.runtime.operators.sweeps import Launcher


class FlowOperator(Operator[Flow]):
    @cached_property
    def plan(self) -> FlowPlan:
        return plan_flow(self.primitive, self.dialect)

    @cached_property
    def module(self) -> Module:
        """The backward pass's. It is compiled apart, as inference never needs it."""
        return load(self.engine, render(self.primitive, self.dialect, ("backward",)))

    @cached_property
    def forward_module(self) -> Module:
        return load(self.engine, render(self.primitive, self.dialect, ("forward",)))

    @cached_property
    def schedule(self) -> list[int]:
        """The part that each step applies."""
        parts = enumerate(self.primitive.parts)
        return [
            i for i, p in parts for _ in range(1 if isinstance(p, Evolve) else p.steps)
        ] * self.primitive.rounds

    @cached_property
    def stride(self) -> int:
        return math.isqrt(len(self.schedule) - 1) + 1

    @cached_property
    def named(self) -> dict[int, tuple[EvolveOperator, list[int]]]:
        """The operators of the named terms, and which of the parameters each takes."""
        names, dtype = parameters_of(self.primitive.entries), getattr(torch, self.dialect.precision)
        return {
            i: (EvolveOperator(part, self.engine, dtype), list(map(names.index, parameters_of(part.entries))))
            for i, part in enumerate(self.primitive.parts)
            if isinstance(part, Evolve)
        }

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, kept = inputs[0], (len(self.schedule) - 1) // self.stride
        return [fresh(u), *([fresh(u, (kept, *u.shape))] if any(needs) else [])]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results, u, count = self.allocate(inputs, needs), inputs[0], len(self.schedule)
        if u.numel():
            run = _Run(self, inputs)
            # Steps write to these by turns, ending on the result.
            spares = results[0], fresh(u) if count > 1 else results[0]
            for done, part in enumerate(self.schedule, 1):
                keeps = len(results) > 1 and done % self.stride == 0 and done < count
                u = run.step(
                    part, u, results[1][done // self.stride - 1] if keeps else spares[(count - done) % 2]
                )
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        fields, u, count = self.primitive.fields, inputs[0], len(self.schedule)
        totals = [
            torch.zeros_like(x) if needed else None for x, needed in zip(inputs[1:], needs[1:], strict=True)
        ]
        if not u.numel():
            return [torch.zeros_like(u), *totals]
        run = _Run(self, inputs)
        adjoints = {
            i: Launcher(sweep, self.module, u, run.parameters) for i, sweep in self.plan.adjoints.items()
        }
        between, spares = (
            fresh(u, (self.stride - 1, *u.shape)).unbind(),
            [fresh(u) for _ in range(min(count, 2))],
        )
        for first in reversed(range(0, count, self.stride)):
            parts = self.schedule[first : first + self.stride]
            states = [kept[0][first // self.stride - 1] if first else u]
            for part, out in zip(parts[:-1], between, strict=False):
                states.append(run.step(part, states[-1], out))
            for part, state in zip(parts[::-1], states[::-1], strict=True):
                if part in adjoints:
                    spares.reverse()
                    adjoints[part](state, *run.fixed, grad, spares[0], *totals[: fields - 1])
                    grad = spares[0]
                    continue
                operator, places = self.named[part]
                given = [state, *(run.parameters[place] for place in places)]
                wanted = [True, *(needs[fields + place] for place in places)]
                flowing, *shares = operator.backward(grad, given, operator.forward(given, wanted)[1:], wanted)
                _add([totals[fields - 1 + place] for place in places], shares)
                assert flowing is not None
                grad = flowing
        for adjoint in adjoints.values() if any(needs[fields:]) else ():
            _add(totals[fields - 1 :], self.parameter_gradients(adjoint.partials, run.parameters))
        return [grad, *totals]


class _Run:
    """The steps of one call. `fixed` are the other fields, followed by those of the gauge frames."""

    def __init__(self, operator: FlowOperator, inputs: Sequence[Tensor]) -> None:
        flow, module, u = operator.primitive, operator.forward_module, inputs[0]
        self.named, self.fixed, self.parameters = (
            operator.named,
            list(inputs[1 : flow.fields]),
            inputs[flow.fields :],
        )
        self.steps = {
            i: Launcher(sweep, module, u, self.parameters) for i, sweep in operator.plan.steps.items()
        }
        for fit, (smoothing, fitting) in zip(flow.fits, operator.plan.fits, strict=True):
            smooth, field = Launcher(smoothing, module, u, self.parameters), inputs[fit.field]
            spares = fresh(u), fresh(u)
            for step in range(fit.steps):
                smooth(field, spares[step % 2])
                field = spares[step % 2]
            frame = [fresh(u) for _ in range(fitting.outputs)]
            Launcher(fitting, module, u, self.parameters)(field, *frame)
            self.fixed += frame

    def step(self, part: int, u: Tensor, out: Tensor) -> Tensor:
        if part in self.steps:
            self.steps[part](u, *self.fixed, out)
            return out
        operator, places = self.named[part]
        given = [u, *(self.parameters[place] for place in places)]
        return out.copy_(operator.forward(given, [False] * len(given))[0])


def _add(totals: Sequence[Tensor | None], shares: Sequence[Tensor | None]) -> None:
    for total, share in zip(totals, shares, strict=True):
        if total is not None and share is not None:
            total += share
