"""Runs a stock batch norm's maths on generated kernels, where nothing could tell the difference."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks
from torch.nn.modules.batchnorm import _BatchNorm

from pdelang import ir
from pdelang.errors import InputError
from pdelang.nn.checks import checked_parameter
from pdelang.runtime import dispatch
from pdelang.runtime.backends import Engine
from pdelang.runtime.description import describe
from pdelang.runtime.operators.base import KERNEL_DTYPES
from pdelang.runtime.operators.norm import NORMALISE

_NORMS = {3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
_MOST_AXES = max(_NORMS)
_NORMALISE = describe(NORMALISE)
# Below this, the stock module's single call is the quicker.
SMALLEST_GENERATED = 1 << 19


class NormState(NamedTuple):
    module: _BatchNorm
    gain: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor

    def running_scale(self) -> Tensor:
        return self.gain * (self.variance + self.module.eps).rsqrt()

    def training_engine(self, *inputs: Tensor) -> Engine | None:
        """The engine that may gather a batch's statistics and update the running ones."""
        u, norm, batches = inputs[0], self.module, self.module.num_batches_tracked
        if batches is None or (batches.dtype, batches.device, batches.numel()) != (torch.long, u.device, 1):
            return None
        if norm.momentum is None or not norm.track_running_stats or u.numel() <= u.shape[1]:
            return None
        writable = self.mean.is_contiguous() and self.variance.is_contiguous()
        return dispatch.eager_engine((*inputs, *self[1:])) if writable else None


def stock_norm(primitive: ir.BatchNorm) -> _BatchNorm:
    axes = 2 + len(primitive.layout.fibre_axes) + primitive.layout.dimensions
    return _NORMS[min(max(axes, 3), _MOST_AXES)](primitive.channels)


def state_of(norm: nn.Module, channels: int, u: Tensor) -> NormState | None:
    """None unless `norm` is a stock module that nothing watches, with the usual tensors."""
    if type(norm) is not _NORMS.get(min(u.dim(), _MOST_AXES)) or is_watched(norm):
        return None
    assert isinstance(norm, _BatchNorm)
    gain, bias, mean, variance = norm.weight, norm.bias, norm.running_mean, norm.running_var
    if gain is None or bias is None or mean is None or variance is None:
        return None
    for tensor in (gain, bias, mean, variance):
        if tensor.shape != (channels,) or tensor.dtype != u.dtype or tensor.device != u.device:
            return None
    return NormState(norm, gain, bias, mean, variance)


def normalise(name: str, norm: nn.Module, u: Tensor) -> Tensor:
    if (gain := getattr(norm, "weight", None)) is not None:
        checked_parameter(f"{name}.weight", gain, (u.shape[1],), u)
    # A narrow stock module refuses a float32 field, and accumulates in float32 by itself.
    if gain is not None and gain.dtype != u.dtype:
        return normalise(name, norm, u.to(gain.dtype))
    if type(norm) in _NORMS.values() and norm.training and u.numel() == u.shape[1]:
        raise InputError(f"In training, {name} expected several values in each channel, got {list(u.shape)}.")
    large = not torch.compiler.is_compiling() and u.numel() >= SMALLEST_GENERATED
    if large and u.dtype in KERNEL_DTYPES and (state := state_of(norm, u.shape[1], u)):
        if not norm.training:
            return dispatch.run(NORMALISE, _NORMALISE, (u, state.mean, state.running_scale(), state.bias))
        if engine := state.training_engine(u):
            return dispatch.run_batchnorm(engine, state.module, u)
    # Stock modules take at most five axes.
    result: Tensor = (
        norm(u.flatten(2, 2 + u.dim() - _MOST_AXES)).view_as(u) if u.dim() > _MOST_AXES else norm(u)
    )
    return result


def is_watched(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module_hooks._has_any_global_hook()
        or "forward" in module.__dict__
    )
