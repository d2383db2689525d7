"""A stencil's weights, computed from its parameters in float64."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pdelang.expression import Expression
from pdelang.ir import (
    LARGEST_EXTENT,
    LARGEST_SPEED,
    WHOLE_SHIFT_TOLERANCE,
    Interpolation,
    Layout,
    Radial,
    Stencil,
)
from pdelang.runtime.reference.expressions import evaluate
from pdelang.runtime.reference.precision import float64_device


class Table(NamedTuple):
    """`weight` is `[channel, fibre, tap]`, and minus the cost outside the linear semiring.

    `sources` is `[channel, fibre, neighbour]`, and `shift` is `[channel, fibre, spatial axis]`.
    """

    weight: Tensor
    sources: Tensor
    shift: Tensor


def build_table(stencil: Stencil, layout: Layout, parameters: Mapping[str, Tensor], u: Tensor) -> Table:
    device = float64_device(u.device)
    like = torch.zeros((u.shape[1], len(stencil.sources)), dtype=torch.float64, device=device)
    moved = {name: value.to(device) for name, value in parameters.items()}
    return Table(*(part.to(u.device) for part in _table(stencil, layout, moved, like, u.dtype)))


def _table(
    stencil: Stencil, layout: Layout, parameters: Mapping[str, Tensor], like: Tensor, dtype: torch.dtype
) -> Table:
    if isinstance(stencil.weights, Radial):
        weight = _radial(stencil, stencil.weights, parameters, like, dtype)
        sources = like.new_tensor([stencil.sources], dtype=torch.long)
        return Table(weight.to(dtype), sources, sources.new_zeros((1, 1, layout.dimensions)))
    weight, shift = _interpolation(stencil.weights, parameters, like)
    sources = _shifted_fibres(layout, stencil.weights.periodic, shift)
    return Table(weight.to(dtype), sources, shift[..., -layout.dimensions :])


def _shifted_fibres(layout: Layout, periodic: tuple[bool, ...], shift: Tensor) -> Tensor:
    own = torch.arange(shift.shape[1], device=shift.device)[None, :, None]
    sides = shift.new_tensor(list(itertools.product((-1, 0, 1), repeat=len(periodic))))
    sources = own
    for axis, wraps in enumerate(periodic):
        length, stride = layout.fibre_shape[axis], math.prod(layout.fibre_shape[axis + 1 :])
        here = own // stride % length
        there = here + shift[..., axis, None] + sides[:, axis]
        sources = sources + stride * ((there % length if wraps else there.clamp(0, length - 1)) - here)
    return sources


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
        weight = weight * like.new_tensor(radial.measure or 1)
        weight = weight / weight.sum(-1, keepdim=True)
        weight = torch.where(weight < torch.finfo(dtype).tiny, 0, weight)
    elif kind == "log":
        weight = weight - (mu * weight).logsumexp(-1, keepdim=True) / mu
    for entry in radial.entries:
        # This also keeps a parameter without any slope in the graph, as the kernels do.
        value = evaluate(entry, parameters, (), weight)
        weight = torch.where(value.isnan(), value, weight)
    return weight


def _coefficient(expression: Expression, parameters: Mapping[str, Tensor], like: Tensor) -> Tensor:
    """A coefficient of the metric, which passes no gradient where it is not finite."""
    fixed = evaluate(expression, parameters, (), like).detach().expand(len(like), 1)
    finite = fixed.isfinite()
    tame = {name: torch.where(finite, value.reshape(len(value), -1), 1) for name, value in parameters.items()}
    return torch.where(finite, evaluate(expression, tame, (), like), fixed)


def _interpolation(
    interpolation: Interpolation, parameters: Mapping[str, Tensor], like: Tensor
) -> tuple[Tensor, Tensor]:
    frames = list(like.new_tensor(interpolation.frames).T)
    tame = {name: value.double().clamp(-LARGEST_SPEED, LARGEST_SPEED) for name, value in parameters.items()}
    along = [evaluate(one, tame, frames, like).expand_as(like) for one in interpolation.displacement]
    displacement = torch.stack(along, -1).clamp(-LARGEST_EXTENT, LARGEST_EXTENT)
    shift = displacement.detach().round().nan_to_num(0)
    rest = displacement - shift
    rest = torch.where(rest.abs() < WHOLE_SHIFT_TOLERANCE, rest - rest.detach(), rest)[:, :, None]
    sides = like.new_tensor(list(itertools.product((-1, 0, 1), repeat=len(along))))
    # At a whole shift abs has the slope 0, which gives the mean of both sides.
    hats = torch.where(sides == 0, 1 - rest.abs(), (rest.abs() + sides * rest) / 2)
    return math.prod(hats.unbind(-1), start=torch.ones_like(hats[..., 0])), shift.long()
