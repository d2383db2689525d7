"""Runs a layer on `point`, whose features are the last axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pdelang import ir
from pdelang.errors import InputError


def as_rows(program: ir.Program, u: Tensor) -> Tensor:
    """`[..., features]` as `[rows, features]`, which is how the layer's steps see it."""
    if u.dim() == 0 or u.shape[-1] != program.channels:
        raise InputError(
            f"{program.name} expected {program.channels} features on the last axis, got {list(u.shape)}."
        )
    return u.reshape(-1, program.channels)


def with_channels_first(run: Callable[[Sequence[Tensor]], Tensor], fields: int, inputs: Sequence[Tensor]) -> Tensor:
    """A pointwise kernel runs along points, so the rows become the points of one image."""
    return torch.squeeze(run([*(one.T[None] for one in inputs[:fields]), *inputs[fields:]]), 0).T.contiguous()
