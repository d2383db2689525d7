"""The trained combination of channels: linear, fused with a batch norm, or in a semiring."""

from __future__ import annotations

import math
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.codegen.plans import has_kernels
from pdelang.ir.algebra import Algebra
from pdelang.nn.checks import checked_parameter
from pdelang.nn.norm import is_watched, state_of
from pdelang.nn.semirings import initialise_fairly, within_domain
from pdelang.runtime import dispatch, reference
from pdelang.runtime.description import describe

Primitive = TypeVar("Primitive", ir.Mix, ir.Product)


class _Weighted(nn.Module, Generic[Primitive]):
    primitive: Primitive

    def __init__(self, primitive: Primitive) -> None:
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

    def _checked(self, u: Tensor) -> list[Tensor]:
        rows, columns = self.primitive.out_channels, self.primitive.in_channels
        weight = checked_parameter("mix.weight", self.weight, (rows, columns), u)
        return (
            [weight] if self.bias is None else [weight, checked_parameter("mix.bias", self.bias, (rows,), u)]
        )

    def extra_repr(self) -> str:
        return f"{self.primitive.in_channels}, {self.primitive.out_channels}, bias={self.bias is not None}"


class Mix(_Weighted[ir.Mix]):
    def forward(self, u: Tensor) -> Tensor:
        return self._combine(u, *self._checked(u))

    def then(self, norm: nn.Module, u: Tensor, disposable: bool) -> Tensor | None:
        """`norm(self(u))` in one pass, or None where anything could tell the difference.

        Nothing else can read a `disposable` u, so the result may take its place.
        """
        state = None if is_watched(self) else state_of(norm, self.primitive.out_channels, u)
        if state is None:
            return None
        weight, *bias = self._checked(u)
        if not norm.training:
            scale, centre = state.running_scale(), state.mean - bias[0] if bias else state.mean
            inputs = u, scale[:, None] * weight, torch.addcmul(state.bias, scale, centre, value=-1)
            in_place = disposable and has_kernels(self.primitive)
            result = dispatch.run_mix_in_place(self.description, inputs) if in_place else None
            return self._combine(*inputs) if result is None else result
        engine = state.training_engine(u, weight) if has_kernels(self.primitive) and not bias else None
        if engine is None:
            return None
        return dispatch.run_mix_batchnorm(self.description, engine, state.module, u, weight, disposable)

    def _combine(self, *inputs: Tensor) -> Tensor:
        if inputs[0].dim() == 2:
            return nn.functional.linear(*inputs)
        if has_kernels(self.primitive):
            return dispatch.run(self.primitive, self.description, inputs)
        return reference.interpret(self.primitive, inputs)


class SemiringMix(_Weighted[ir.Product]):
    @property
    def algebra(self) -> Algebra:
        return self.primitive.algebra

    def reset_parameters(self) -> None:
        initialise_fairly(self.algebra, self.weight, self.bias)

    def forward(self, u: Tensor) -> Tensor:
        weight, *bias = self._checked(u)
        if bias:
            # The bias is the weight of one more channel, which holds the semiring's one.
            ones = u.new_full((u.shape[0], 1, *u.shape[2:]), self.algebra.one)
            u, weight = torch.cat([u, ones], 1), torch.cat([weight, bias[0][:, None]], 1)
        inputs = within_domain(self.algebra, u), within_domain(self.algebra, weight)
        return dispatch.run(self.primitive, self.description, inputs)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, semiring={self.algebra.name}"
