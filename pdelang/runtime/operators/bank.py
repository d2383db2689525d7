"""Launches the correlation of `lift` on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen.spatial import BANK_GROUP, bank_chunk, bank_features
from pdelang.codegen.tiling import LANES, round_up
from pdelang.ir import Bank
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Gradients, Operator, added, keeps_threads_busy


class BankOperator(Operator[Bank]):
    @cached_property
    def features(self) -> int:
        return bank_features(self.primitive)

    @cached_property
    def chunk(self) -> int:
        return bank_chunk(self.primitive)

    @cached_property
    def rows(self) -> int:
        return round_up(self.primitive.out_channels * self.primitive.kernels, BANK_GROUP)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, step = inputs[0], self.primitive
        extents = (padded - extent + 1 for padded, extent in zip(u.shape[2:], step.extents, strict=True))
        return [fresh(u, (u.shape[0], step.out_channels, step.kernels * (1 + step.reflected), *extents))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, kernels = inputs
        (out,) = self.allocate(inputs, needs)
        self._launch("bank_forward", self._chunks(out), out, BANK_GROUP, u, self._weights(kernels), out)
        return [out]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        (u, kernels), step = inputs, self.primitive
        grad_kernels = torch.empty_like(kernels) if needs[1] else None
        if needs[1]:
            parts = min(self._chunks(grad), torch.get_num_threads())
            partials = u.new_empty(parts * self.rows * self.features, dtype=torch.float64)
            self._launch("bank_backward", parts, grad, BANK_GROUP, u, len(u), grad, partials)
            self.launch("kernel_gradients", step.out_channels * step.kernels, partials, parts, grad_kernels)
        return [self._input_gradient(u, kernels, grad) if needs[0] else None, grad_kernels]

    def _input_gradient(self, u: Tensor, kernels: Tensor, grad: Tensor) -> Tensor:
        threads = torch.get_num_threads()
        parts = 1
        if not keeps_threads_busy(len(u), threads):
            parts = min(-(-threads // len(u)), self._chunks(grad) // len(u))
        copies = fresh(u, (parts, *u.shape))
        arguments = parts, self._weights(kernels), grad, copies
        self._launch("bank_spread", parts * len(u), grad, self.rows, *arguments)
        return added(copies)

    def _weights(self, kernels: Tensor) -> Tensor:
        weights = kernels.new_empty(self.rows * self.features + BANK_GROUP**2)
        self.launch("arrange_weights", self.rows // BANK_GROUP, kernels, weights)
        return weights

    def _chunks(self, out: Tensor) -> int:
        return len(out) * -(-out.shape[3:].numel() // self.chunk)

    def _launch(self, kernel: str, tasks: int, out: Tensor, rows: int, *arguments: Argument) -> None:
        """Each thread has room for a chunk's features, and for the gradients of `rows` kernels."""
        room, extents = (self.features + 2 * rows) * (self.chunk + LANES), (1, 1, *out.shape[3:])[-3:]
        self.launch_in_rooms(kernel, tasks, torch.get_num_threads(), room, *extents, *arguments)
