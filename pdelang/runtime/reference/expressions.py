"""Evaluates frozen expressions on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pdelang.expression import Call, Entry, Expression, Input, Number


def _sinc(x: Tensor) -> Tensor:
    # torch.sinc's derivative cancels near zero.
    small = x.abs() < 1e-2
    safe, squared = torch.where(small, 1, x), torch.where(small, x, 0) ** 2
    return torch.where(small, 1 - squared / 6 * (1 - squared / 20 * (1 - squared / 42)), safe.sin() / safe)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "sinc": _sinc,
    "if_less": lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
}


def evaluate(
    expression: Expression, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor], like: Tensor
) -> Tensor:
    """Numbers take the dtype and device of `like`, and parameters also its rank, channels first."""
    match expression:
        case Number(value):
            return like.new_full((), value)
        case Input(index):
            return inputs[index]
        case Entry(name, index):
            by_channel = parameters[name].reshape(len(parameters[name]), -1)[:, index]
            return by_channel.to(like.dtype).reshape(-1, *[1] * (like.dim() - 1))
        case Call(function, arguments):
            values = [evaluate(argument, parameters, inputs, like) for argument in arguments]
            return (_FUNCTIONS.get(function) or getattr(torch, function))(*values)
