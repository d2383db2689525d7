"""Evaluates frozen expressions on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pdelang.expression import Entry, Expression, Input, Number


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
    if isinstance(expression, Number):
        return like.new_full((), expression.value)
    if isinstance(expression, Input):
        return inputs[expression.index]
    if isinstance(expression, Entry):
        parameter = parameters[expression.parameter]
        by_channel = parameter.reshape(len(parameter), -1)[:, expression.index]
        return by_channel.to(like.dtype).reshape(-1, *[1] * (like.dim() - 1))
    values = [evaluate(argument, parameters, inputs, like) for argument in expression.arguments]
    return (_FUNCTIONS.get(expression.function) or getattr(torch, expression.function))(*values)
