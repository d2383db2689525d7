"""A stencil's weights, computed from its parameters in float64."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pdelang.expression import Expression
from pdelang.ir import LARGEST_EXTENT, LARGEST_SPEED, WHOLE_SHIFT_TOLERANCE, Interpolation, Radial, Stencil
from pdelang.runtime.reference.expressions import evaluate


class Table(NamedTuple):
    """`weight` is `[channel, fibre, tap]`, and minus the cost outside the linear semiring.

    `shift` is `[channel, fibre, axis]`, over the fibre axis and the spatial axes.
    """

    weight: Tensor
    shift: Tensor


def build_table(stencil: Stencil, parameters: Mapping[str, Tensor], u: Tensor) -> Table:
    like = u.new_zeros((u.shape[1], len(stencil.sources)), dtype=torch.float64)
    axes = 1 + len(stencil.taps[0].offset)
    if isinstance(stencil.weights, Radial):
        weight = _radial(stencil, stencil.weights, parameters, like, u.dtype)
        return Table(weight.to(u.dtype), like.new_zeros((*like.shape, axes), dtype=torch.long))
    weight, shift = _interpolation(stencil, stencil.weights, parameters, like)
    return Table(weight.to(u.dtype), torch.nn.functional.pad(shift, (axes - shift.shape[-1], 0)))


def _radial(
    stencil: Stencil, radial: Radial, parameters: Mapping[str, Tensor], like: Tensor, dtype: torch.dtype
) -> Tensor:
    monomials = like.new_tensor(radial.monomials)
    squared = like.new_zeros((len(like), len(monomials)))
    for coefficient, monomial in zip(radial.coefficients, monomials.T, strict=True):
        squared = squared + torch.where(
            monomial == 0, 0, _coefficient(coefficient, parameters, like) * monomial
        )
    squared = torch.where(squared.isnan(), math.inf, squared).clamp(min=0)

    kind, mu = stencil.semiring.kind, stencil.semiring.mu
    sign, zero = (1, 0.0) if kind == "linear" else (-1, -math.inf)
    fixed = sign * evaluate(radial.profile, {}, [squared.detach()], like)
    present = (fixed if kind == "linear" else fixed.to(dtype)) > zero
    # Absent taps and those at distance 0 stay out of the graph, where they would give 0 · ∞.
    sloped = present & (squared > 0)
    moving = sign * evaluate(radial.profile, {}, [torch.where(sloped, squared, 1)], like)
    by_pose = torch.where(sloped, moving, torch.where(present, fixed, zero))

    poses = like.new_tensor(radial.poses, dtype=torch.long)
    weight = torch.where(poses < 0, zero, by_pose[:, poses])
    if kind == "linear":
        weight = weight / weight.sum(-1, keepdim=True)
        weight = torch.where(weight < torch.finfo(dtype).tiny, 0, weight)
    elif kind == "log":
        weight = weight - (mu * weight).logsumexp(-1, keepdim=True) / mu
    for entry in radial.entries:
        weight = torch.where(evaluate(entry, parameters, (), weight).isnan(), math.nan, weight)
    return weight


def _coefficient(expression: Expression, parameters: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """A coefficient of the metric, which passes no gradient where it is not finite."""
    fixed = evaluate(expression, parameters, (), like).detach().expand(len(like), 1)
    finite = fixed.isfinite()
    tame = {name: torch.where(finite, value.reshape(len(value), -1), 1) for name, value in parameters.items()}
    return torch.where(finite, evaluate(expression, tame, (), like), fixed)


def _interpolation(
    stencil: Stencil, interpolation: Interpolation, parameters: Mapping[str, Tensor], like: Tensor
) -> tuple[Tensor, Tensor]:
    frames = list(like.new_tensor(interpolation.frames).T)
    tame = {name: value.double().clamp(-LARGEST_SPEED, LARGEST_SPEED) for name, value in parameters.items()}
    along = [evaluate(one, tame, frames, like).expand_as(like) for one in interpolation.displacement]
    displacement = torch.stack(along, -1).clamp(-LARGEST_EXTENT, LARGEST_EXTENT)
    shift = displacement.detach().round().nan_to_num(0)
    rest = displacement - shift
    rest = torch.where(rest.abs() < WHOLE_SHIFT_TOLERANCE, rest - rest.detach(), rest)[:, :, None]
    sides = like.new_tensor([(tap.neighbour - 1, *tap.offset)[-len(along) :] for tap in stencil.taps])
    # At a whole shift abs has the slope 0, which gives the mean of both sides.
    hats = torch.where(sides == 0, 1 - rest.abs(), (rest.abs() + sides * rest) / 2)
    return math.prod(hats.unbind(-1), start=torch.ones_like(hats[..., 0])), shift.long()
