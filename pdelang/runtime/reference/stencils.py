"""Stencils over a semiring, a tap at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pdelang.ir import Boundary, Stencil
from pdelang.runtime.reference.tables import Table


def take(u: Tensor, axis: int, index: Tensor, boundary: Boundary, zero: float = 0.0) -> Tensor:
    """The samples that `index` stands for along an axis. `index` has the rank of `u`, and broadcasts."""
    extent = u.shape[axis]
    if boundary == "periodic":
        inside = index % extent
    elif boundary == "reflect":
        period = max(2 * extent - 2, 1)
        inside = torch.minimum(index % period, period - index % period)
    else:
        inside = index.clamp(0, extent - 1)
    shape = list(u.shape)
    shape[axis] = index.shape[axis]
    taken = u.gather(axis, inside.expand(shape))
    return torch.where(index == inside, taken, zero) if boundary == "zero" else taken


def extend(
    u: Tensor, axis: int, radius: int, boundary: Boundary, zero: float = 0.0, shift: Tensor | None = None
) -> Tensor:
    """Adds `radius` samples at both ends of a negative `axis`, after moving it by `shift`."""
    index = torch.arange(-radius, u.shape[axis] + radius, device=u.device)
    index = index.reshape(*[1] * (u.dim() + axis), -1, *[1] * (-1 - axis))
    return take(u, axis, index if shift is None else index + shift, boundary, zero)


def apply_stencil(stencil: Stencil, table: Table, u: Tensor) -> Tensor:
    """`u` has a fibre axis, if only of length 1."""
    semiring = stencil.semiring
    weights = [_over_points(weight, u) for weight in table.weight.unbind(-1)]
    reads = _reads(stencil, table, -u if semiring.negated else u)
    if semiring.kind == "linear":
        out = torch.zeros_like(u)
        for weight, read in zip(weights, reads, strict=True):
            # A finite value stays in, as a weight of zero may still have a slope.
            out = out + weight * torch.where((weight == 0) & ~read.isfinite(), 0, read)
        return out

    def candidate(tap: int) -> Tensor:
        return torch.where(weights[tap] == -math.inf, -math.inf, reads[tap] + weights[tap])

    best = candidate(0)
    for tap in range(1, len(reads)):
        rival = candidate(tap)
        best = torch.where((rival > best) | rival.isnan(), rival, best)
    if semiring.kind == "log":
        best, total = best.detach(), torch.zeros_like(u)
        for tap in range(len(reads)):
            below = candidate(tap) - best
            total = total + torch.where(below <= 0, semiring.mu * below, 0).exp() * (weights[tap] > -math.inf)
        best = best + total.log() / semiring.mu
    return -best if semiring.negated else best


def _reads(stencil: Stencil, table: Table, u: Tensor) -> list[Tensor]:
    """What each tap reads at every point, as views of a padded field for each neighbour."""
    zero = 0.0 if stencil.semiring.kind == "linear" else -math.inf
    extents = u.shape[3:]
    radii = [max(abs(tap.offset[axis]) for tap in stencil.taps) for axis in range(len(extents))]
    padded = []
    for sources in table.sources.unbind(-1):
        field = take(u, 2, _over_points(sources, u), "edge")
        for axis, radius in enumerate(radii, -len(radii)):
            field = extend(
                field, axis, radius, stencil.boundary, zero, _over_points(table.shift[..., axis], u)
            )
        padded.append(field)
    reads = []
    for tap in stencil.taps:
        read = padded[tap.neighbour]
        for axis in range(-len(extents), 0):
            read = read.narrow(axis, radii[axis] + tap.offset[axis], extents[axis])
        reads.append(read)
    return reads


def _over_points(by_fibre: Tensor, u: Tensor) -> Tensor:
    return by_fibre.reshape(1, *by_fibre.shape, *[1] * (u.dim() - 3))
