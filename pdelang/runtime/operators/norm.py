"""A batch norm from pointwise kernels, whose parameter gradients are the sums that it needs.

torch gives each channel to one block of a GPU, which is slow for a few large channels.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from pdelang.expression import Entry, Input, Number, call
from pdelang.ir import Pointwise
from pdelang.runtime.operators.base import Differentiable, Gradients
from pdelang.runtime.operators.pointwise import PointwiseOperator

# Kernels take their parameters in alphabetical order.
_CENTRE, _GAIN, _OFFSET, _SCALE = (Entry(name, 0) for name in ("centre", "gain", "offset", "scale"))
_CENTRED = call("sub", Input(0), _CENTRE)
NORMALISE = Pointwise("batchnorm", 1, call("add", call("mul", _CENTRED, _GAIN), _OFFSET))
_SQUARE = Pointwise("batchnorm's variance", 1, call("mul", call("pow", _CENTRED, Number(2.0)), _GAIN))
_ADJOINT = Pointwise(
    "batchnorm's gradient", 2, call("add", NORMALISE.expression, call("mul", Input(1), _SCALE))
)


class TrainingBatchNorm(Differentiable):
    """One training call. Takes the field, and the norm's gain and bias."""

    def __init__(self, operator_of: Callable[[Pointwise], PointwiseOperator], norm: _BatchNorm) -> None:
        self.operator_of = operator_of
        self.norm, self.epsilon = norm, norm.eps

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, gain, bias = inputs
        count, norm = u.numel() // len(gain), self.norm
        mean = u.flatten(2).mean(2).mean(0)
        # The centre's gradient corrects the variance for the rounding in the mean.
        *_, drift, squares = self.operator_of(_SQUARE).backward(
            None, (u, mean, torch.ones_like(mean)), (), [False]
        )
        assert drift is not None and squares is not None
        variance = (squares / count - (drift / (2 * count)) ** 2).clamp(min=0)
        inverse_deviation = (variance + self.epsilon).rsqrt()
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        assert norm.num_batches_tracked is not None
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
        (out,) = self.operator_of(NORMALISE).forward((u, mean, gain * inverse_deviation, bias), needs)
        return [out, mean, inverse_deviation]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        (u, gain, bias), (mean, inverse_deviation) = inputs, kept
        *_, along, grad_bias = self.operator_of(NORMALISE).backward(grad, (u, mean, gain, bias), (), [False])
        assert along is not None and grad_bias is not None
        grad_gain = along * inverse_deviation
        if not needs[0]:
            return [None, grad_gain, grad_bias]
        scale = gain * inverse_deviation
        share = scale / -(u.numel() // len(gain))
        parameters = mean, share * grad_gain * inverse_deviation, share * grad_bias, scale
        return [*self.operator_of(_ADJOINT).forward((u, grad, *parameters), needs), grad_gain, grad_bias]

    def interpret(self, inputs: Sequence[Tensor]) -> Tensor:
        return torch.nn.functional.batch_norm(
            inputs[0], None, None, inputs[1], inputs[2], True, eps=self.epsilon
        )
