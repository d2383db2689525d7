"""The trained combination of channels, and its fusion with a batch norm."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.codegen.plans import has_kernels
from pdelang.nn.checks import checked_parameter
from pdelang.nn.norm import is_watched, state_of
from pdelang.runtime import dispatch, reference
from pdelang.runtime.description import describe


class Mix(nn.Module):
    def __init__(self, primitive: ir.Mix) -> None:
        super().__init__()
        self.primitive = primitive
        self.description = describe(primitive)
        self.weight = nn.Parameter(torch.empty(primitive.out_channels, primitive.in_channels))
        self.bias = nn.Parameter(torch.empty(primitive.out_channels)) if primitive.bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.primitive.in_channels)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, u: Tensor) -> Tensor:
        return self._combine(u, *self._checked(u))

    def then(self, norm: nn.Module, u: Tensor) -> Tensor | None:
        """`norm(self(u))` in one pass, or None where anything could tell the difference."""
        state = None if is_watched(self) else state_of(norm, self.primitive.out_channels, u)
        if state is None:
            return None
        weight, *bias = self._checked(u)
        if not norm.training:
            scale, centre = state.running_scale(), state.mean - bias[0] if bias else state.mean
            return self._combine(
                u, scale[:, None] * weight, torch.addcmul(state.bias, scale, centre, value=-1)
            )
        engine = state.training_engine(u, weight) if has_kernels(self.primitive) and not bias else None
        if engine is None:
            return None
        return dispatch.run_mix_batchnorm(self.description, engine, state.module, u, weight)

    def _checked(self, u: Tensor) -> list[Tensor]:
        rows, columns = self.primitive.out_channels, self.primitive.in_channels
        weight = checked_parameter("mix.weight", self.weight, (rows, columns), u)
        return (
            [weight] if self.bias is None else [weight, checked_parameter("mix.bias", self.bias, (rows,), u)]
        )

    def _combine(self, *inputs: Tensor) -> Tensor:
        if has_kernels(self.primitive):
            return dispatch.run(self.primitive, self.description, inputs)
        return reference.interpret(self.primitive, inputs)

    def extra_repr(self) -> str:
        return f"{self.primitive.in_channels}, {self.primitive.out_channels}, bias={self.bias is not None}"
