"""The sphere's kernels in plain torch, with a value for every entry of a table at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from pdelang.ir.sphere import GraphEnvelope, GraphFilter, GraphKernel, GraphPool


def interpret_graph(kernel: GraphKernel, inputs: Sequence[Tensor]) -> Tensor:
    u = inputs[0]
    if isinstance(kernel, GraphPool):
        children = u[..., inputs[1].long()]
        if kernel.reduction == "mean":
            return children.mean(-1)
        return (children.max(-1) if kernel.reduction == "max" else children.min(-1)).values
    weight, starts, columns, entries = inputs[1:5]
    places = torch.arange(len(columns), device=u.device, dtype=starts.dtype)
    rows, columns = torch.searchsorted(starts, places, right=True) - 1, columns.long()
    if isinstance(kernel, GraphEnvelope):
        sign = -1 if kernel.negated else 1
        return sign * _envelope(kernel, sign * u, weight[:, None], rows, columns, entries)

    def shifted(t: Tensor) -> Tensor:
        return (-t).index_add(-1, rows, entries * (t.index_select(-1, rows) - t.index_select(-1, columns)))

    if isinstance(kernel, GraphFilter):
        return combine(weight, chebyshev_terms(shifted, u, kernel.degree))
    return add_series(weight, chebyshev_terms(shifted, u, weight.shape[1] - 1))


def chebyshev_terms(shifted: Callable[[Tensor], Tensor], u: Tensor, degree: int) -> Iterator[Tensor]:
    """Tₖ(X) u for k from 0, where `shifted` applies X."""
    previous, current = u, u
    yield u
    for k in range(degree):
        previous, current = current, 2 * shifted(current) - previous if k else shifted(current)
        yield current


def combine(weight: Tensor, terms: Iterator[Tensor]) -> Tensor:
    with torch.autocast("cuda" if weight.is_cuda else "cpu", enabled=False):
        return weight.mT.flatten(1) @ torch.cat(list(terms), 1)


def add_series(coefficients: Tensor, terms: Iterator[Tensor]) -> Tensor:
    first, *others = coefficients[..., None].unbind(1)
    out = first * next(terms)
    for coefficient, term in zip(others, terms, strict=True):
        out = out + coefficient * torch.where(coefficient == 0, 0, term)
    return out


def _envelope(
    kernel: GraphEnvelope, u: Tensor, scale: Tensor, rows: Tensor, columns: Tensor, entries: Tensor
) -> Tensor:
    """A dilation. Each pixel is its own first tap."""
    if kernel.cost == "flat":
        cost = torch.where(entries > scale, math.inf, 0 * scale)
    elif kernel.cost == "product":
        cost = scale * entries
    else:
        absent = (scale + entries).detach().exp() == math.inf
        cost = torch.where(absent, math.inf, torch.where(absent, 0, scale + entries).exp())
    own = torch.arange(u.shape[-1], device=u.device)
    taps = torch.cat([u, torch.where(cost == math.inf, -math.inf, u.index_select(-1, columns) - cost)], -1)
    rows = torch.cat([own, rows])
    targets = rows.expand_as(taps)
    peak = u.detach().scatter_reduce(-1, targets, taps.detach(), "amax")
    if kernel.mu is None:
        wins = (taps == peak.index_select(-1, rows)) | taps.isnan()
        places = torch.where(wins, torch.arange(len(rows), device=u.device), len(rows))
        first = torch.full_like(u, len(rows), dtype=torch.long).scatter_reduce(-1, targets, places, "amin")
        return taps.gather(-1, first)
    below = taps - peak.index_select(-1, rows)
    shares = torch.where(below <= 0, kernel.mu * below, 0).exp()
    return peak + torch.zeros_like(u).index_add(-1, rows, shares).log() / kernel.mu
