"""Networks whose only nonlinearity, apart from normalisation, is a trained semiring layer."""

from __future__ import annotations

import torch
from torch import Tensor, nn

import pdelang

SPEC = pdelang.builtin("semirings")


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = input + super().forward(input)
        return result


class Permute(nn.Module):
    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes = axes

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.axes)


class LayerScale(nn.Module):
    """Lets a block start near the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((channels,), 0.05))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x


def fully_connected(
    features: int, width: int, classes: int, semiring: str | None, normalised: bool
) -> nn.Module:
    """A linear stem, two residual blocks and a linear head. Without a semiring the blocks use ReLU."""

    def block() -> nn.Module:
        norm = [nn.LayerNorm(width)] if normalised else []
        if semiring is None:
            return Residual(*norm, nn.Linear(width, width, bias=False), nn.ReLU())
        if normalised:
            return Residual(*norm, SPEC.Dense(width, width, semiring))
        return Residual(nn.Linear(width, width // 2, bias=False), SPEC.Dense(width // 2, width, semiring))

    stem, head = nn.Linear(features, width, bias=False), nn.Linear(width, classes, bias=False)
    return nn.Sequential(nn.Flatten(), stem, block(), block(), head)


def convnext_block(channels: int, semiring: str | None) -> nn.Module:
    """The semiring layer takes the place of the first linear layer and the GELU."""
    wide = 4 * channels
    expand = (
        [nn.Linear(channels, wide), nn.GELU()] if semiring is None else [SPEC.Dense(channels, wide, semiring)]
    )
    return Residual(
        SPEC.Morphology(channels, 7, "linear"),
        Permute(0, 2, 3, 1),
        nn.LayerNorm(channels),
        *expand,
        nn.Linear(wide, channels),
        LayerScale(channels),
        Permute(0, 3, 1, 2),
    )


def convnext(classes: int, semiring: str | None, patch: int, channels: int = 24) -> nn.Module:
    """Two stages of one block each."""
    return nn.Sequential(
        nn.Conv2d(1, channels, patch, stride=patch),
        nn.GroupNorm(1, channels),
        convnext_block(channels, semiring),
        nn.GroupNorm(1, channels),
        nn.Conv2d(channels, 2 * channels, 2, stride=2),
        convnext_block(2 * channels, semiring),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.LayerNorm(2 * channels),
        nn.Linear(2 * channels, classes),
    )
