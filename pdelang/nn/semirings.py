"""What the steps in a semiring share: how their weights start, and how an optimiser finds them."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from pdelang.errors import InputError
from pdelang.ir.algebra import LINEAR, Algebra

# K and ε of the fair initialisation. It suits inputs within about ±K/2.
_PENALTY, _NOISE = 1.0, 0.5


def within_domain(algebra: Algebra, values: Tensor) -> Tensor:
    """The laws hold only there."""
    low, high = algebra.domain
    return values.clamp(low, high) if math.isfinite(low) or math.isfinite(high) else values


@torch.no_grad()
def initialise_fairly(algebra: Algebra, weight: Tensor, bias: Tensor | None, centre: int = 0) -> None:
    """Output i favours input i mod the inputs, so that each input wins equally often.

    `weight` is `[out, in, ...]`. Of a kernel's coefficients, only number `centre` is favoured.
    """
    towards_one = math.copysign(_PENALTY, algebra.one - algebra.zero)
    favoured = algebra.one if math.isfinite(algebra.one) else towards_one
    others = -towards_one if math.isinf(algebra.one) else favoured - towards_one
    if math.isfinite(algebra.zero):
        others, favoured = (
            algebra.zero,
            algebra.one if math.isfinite(algebra.one) else algebra.zero + towards_one,
        )
    low, high = algebra.domain
    noise = _NOISE * min(abs(favoured - others), _PENALTY)
    for parameter in (weight,) if bias is None else (weight, bias):
        values = (
            torch.empty_like(parameter, memory_format=torch.contiguous_format).uniform_(-noise, noise)
            + others
        )
        if parameter is weight:
            outputs = torch.arange(len(weight), device=weight.device)
            values.view(*weight.shape[:2], -1)[outputs, outputs % weight.shape[1], centre] += (
                favoured - others
            )
        # Beyond the domain a weight would get no gradient.
        values = torch.where(values < low, 2 * low - values, values)
        parameter.copy_(torch.where(values > high, 2 * high - values, values))


def parameter_groups(model: nn.Module, **semiring_options: Any) -> list[dict[str, Any]]:
    """Two groups for a torch optimiser: all other parameters, and then those of steps in a semiring.

    The options, such as `lr`, hold for the second. The first takes the optimiser's own.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"parameter_groups expected a torch.nn.Module, got {type(model).__name__}.")
    chosen = {
        id(parameter)
        for module in model.modules()
        if isinstance(algebra := getattr(module, "algebra", None), Algebra) and algebra != LINEAR
        for parameter in module.parameters()
    }
    return [
        {"params": [one for one in model.parameters() if id(one) not in chosen]},
        {"params": [one for one in model.parameters() if id(one) in chosen], **semiring_options},
    ]
