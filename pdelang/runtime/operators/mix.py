"""Launches `mix`, alone or as one step with the batch norm that follows it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from pdelang.codegen.dialect import WIDE_THREADS
from pdelang.codegen.plans import moment_tile
from pdelang.ir import Mix
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Differentiable, Gradients, Operator

# One block adds up every chunk's moments, so there are few.
_MOMENT_CHUNKS = 256


class MixOperator(Operator[Mix]):
    """Takes the field, the weight and optionally the bias."""

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u = inputs[0]
        return [fresh(u, (u.shape[0], self.primitive.out_channels, *u.shape[2:]))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, weight, *bias = inputs
        results = self.allocate(inputs, needs)
        self.sweep("mix_forward", u, weight, bias[0] if bias else None, results[0])
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        u, weight = inputs[:2]
        gradients: Gradients = [None] * len(inputs)
        if needs[0]:
            gradients[0] = fresh(u)
            self.sweep("mix_backward", grad, weight, gradients[0])
        if any(needs[1:]):
            gradients[1:] = [torch.empty_like(parameter) for parameter in inputs[1:]]
            moments = self.moments("gradient_moments", grad, u, None)
            self.launch("mix_gradients", 1, *moments, *[*gradients[1:], None][:2], threads=WIDE_THREADS)
        return gradients

    def sweep(self, kernel: str, field: Tensor, *arguments: Argument) -> None:
        points = math.prod(field.shape[2:])
        size, tasks = self.chunks(field.shape[0], points)
        self.launch(kernel, tasks, points, size, field, *arguments)

    def moments(self, kernel: str, field: Tensor, *arguments: Argument) -> tuple[Tensor, int]:
        """The partial sums of `field`'s channels times the input's, and their number of chunks."""
        side, points = moment_tile(self.dialect), math.prod(field.shape[2:])
        size, chunks = self.chunks(field.shape[0], points, _MOMENT_CHUNKS)
        tasks = chunks * -(-field.shape[1] // side) * -(-self.primitive.in_channels // side)
        partials = field.new_empty(tasks * side * (side + 1), dtype=torch.float64)
        self.launch(kernel, tasks, points, size, field, *arguments, partials)
        return partials, chunks


class OverwritingMix(MixOperator):
    """For a field that nothing else will read, of as many channels as the result."""

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        return [inputs[0]]


class MixBatchNorm(Differentiable):
    """One training call of both. Takes the field, the weight, and the norm's gain and bias.

    Nothing else reads a `disposable` field, so the last backward pass turns it into its own gradient.
    """

    def __init__(self, mix: MixOperator, norm: _BatchNorm, disposable: bool) -> None:
        assert norm.momentum is not None
        self.mix, self.disposable = mix, disposable
        self.epsilon, self.momentum = float(norm.eps), float(norm.momentum)
        self.running = norm.running_mean, norm.running_var, norm.num_batches_tracked

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, weight, gain, _ = inputs
        statistics = u.new_empty(u.shape[1] + weight.numel() + len(gain), dtype=torch.float64)
        folded = u.new_empty(weight.numel() + len(gain))
        self.mix.launch(
            "fold_batchnorm", 1, *self.mix.moments("input_moments", u), u, u.shape[0], math.prod(u.shape[2:]),
            *inputs[1:], self.epsilon, self.momentum, *self.running, statistics, folded, threads=WIDE_THREADS,
        )  # fmt: skip
        (out,) = self.mix.allocate(inputs, needs)
        self.mix.sweep("mix_forward", u, folded, folded.data_ptr() + weight.nbytes, out)
        return [out, statistics]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        u, weight, gain, _ = inputs
        channels = u.shape[1]
        gradients = [torch.empty_like(parameter) for parameter in inputs[1:]]
        folded = u.new_empty(weight.numel() + channels * (channels + 1))
        self.mix.launch(
            "unfold_batchnorm", 1, *self.mix.moments("gradient_moments", grad, u, kept[0]),
            u.numel() / channels, weight, gain, kept[0], *gradients, folded, threads=WIDE_THREADS,
        )  # fmt: skip
        if not needs[0]:
            return [None, *gradients]
        if self.disposable and not torch._C._autograd._get_current_graph_task_keep_graph():
            # A pass that is interrupted and then repeated must fail, and not read the gradient as the field.
            torch.autograd.graph.increment_version(u)
            grad_u = u.detach()
        else:
            grad_u = fresh(u)
        self.mix.sweep("mix_batchnorm_backward", grad, u, folded, grad_u)
        return [grad_u, *gradients]

    def interpret(self, inputs: Sequence[Tensor]) -> Tensor:
        mixed = self.mix.interpret(inputs[:2])
        return torch.nn.functional.batch_norm(mixed, None, None, inputs[2], inputs[3], True, eps=self.epsilon)
