"""The trained combination of channels, and its fusion with a batch norm."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

from pdelang import ir
from pdelang.codegen.plans import has_kernels
from pdelang.nn.checks import checked_parameter
from pdelang.runtime import dispatch, reference
from pdelang.runtime.description import describe

NORMS = {3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}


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
        if type(norm) is not NORMS[u.dim()] or _is_watched(self) or _is_watched(norm):
            return None
        assert isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
        weight, *bias = self._checked(u)
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
        gain, offset = norm.weight, norm.bias
        if mean is None or variance is None or batches is None or gain is None or offset is None:
            return None
        state = (gain, offset, mean, variance)
        if any((one.shape, one.dtype, one.device) != (weight.shape[:1], u.dtype, u.device) for one in state):
            return None
        if not norm.training:
            scale = gain * (variance + norm.eps).rsqrt()
            centre = mean - bias[0] if bias else mean
            return self._combine(u, scale[:, None] * weight, torch.addcmul(offset, scale, centre, value=-1))
        engine = dispatch.eager_engine((u, weight, *state)) if has_kernels(self.primitive) else None
        if engine is None or bias or norm.momentum is None or not norm.track_running_stats:
            return None
        writable = mean.is_contiguous() and variance.is_contiguous() and batches.device == u.device
        if u.numel() <= u.shape[1] or not writable or (batches.dtype, batches.numel()) != (torch.long, 1):
            return None
        return dispatch.run_mix_batchnorm(self.description, engine, norm, u, weight)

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


def _is_watched(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module_hooks._has_any_global_hook()
        or "forward" in module.__dict__
    )
