"""What the launchers of products and correlations share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from pdelang.codegen.semiring_plans import index_bytes
from pdelang.ir import Correlation, Product
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import WINNER_TYPES, Argument, Gradients, Operator, added

Primitive = TypeVar("Primitive", bound=Product | Correlation)

# An entry of one copy of a weight's gradient takes about this many additions, which bounds their rounding.
_ADDITIONS = 256


class SemiringOperator(Operator[Primitive]):
    """Takes the field and then the weight."""

    def lines(self, count: int, width: int, cells: int = 1024) -> tuple[int, int]:
        """Divides `count` lines into tasks of about `cells`: the span of each, and how many there are."""
        span = cells if self.on_gpu else max(cells // width, 1)
        return span, -(-(count * width if self.on_gpu else count) // span)

    def winners(self, out: Tensor, choices: int) -> Tensor:
        return fresh(out, dtype=WINNER_TYPES.get(index_bytes(choices), torch.int32))

    def scatter(
        self,
        kernel: str,
        units: int,
        sizes: Sequence[Argument],
        grad: Tensor,
        inputs: Sequence[Tensor],
        winners: Tensor,
        needs: Sequence[bool],
    ) -> Gradients:
        """Sends each output's gradient to its winner. On the CPU, no two units may reach the same sample."""
        u, weight = inputs
        rest = (units, *sizes, u, weight, grad, winners)
        if self.on_gpu and torch.are_deterministic_algorithms_enabled():
            amounts, places = (
                grad.new_empty(2, grad.numel()),
                grad.new_empty(2, grad.numel(), dtype=torch.long),
            )
            self.launch(kernel, units, units, 1, amounts[0], places[0], amounts[1], places[1], *rest)
            return [
                one.new_zeros(one.numel()).index_add_(0, place, amount).view_as(one) if needed else None
                for one, place, amount, needed in zip(inputs, places, amounts, needs, strict=True)
            ]
        least = 1 if self.on_gpu else torch.get_num_threads()
        copies = max(min(max(grad.numel() // (weight.numel() * _ADDITIONS), least), units), 1)
        tasks = units if self.on_gpu else copies
        grad_u = fresh(u).zero_() if needs[0] else None
        partials = fresh(weight, (copies, *weight.shape)).zero_() if needs[1] else None
        self.launch(kernel, tasks, tasks, copies, grad_u, None, partials, None, *rest)
        return [grad_u, None if partials is None else added(partials)]
