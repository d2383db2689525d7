"""Products and correlations over a semiring, with every term spelt out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdelang.expression import Expression
from pdelang.ir import Correlation, Product
from pdelang.ir.algebra import LINEAR, Algebra
from pdelang.runtime.reference.expressions import evaluate
from pdelang.runtime.reference.spatial import CORRELATE
from pdelang.runtime.reference.stencils import extend


def _apply(expression: Expression | None, a: Tensor, b: Tensor) -> Tensor:
    assert expression is not None
    return evaluate(expression, {}, (a, b), a)


def _times(algebra: Algebra, weight: Tensor, field: Tensor) -> Tensor:
    """At an infinite `zero`, `mul` may have no finite slope, which would turn a gradient of 0 into NaN."""
    term = _apply(algebra.mul, weight, field)
    if math.isfinite(algebra.zero) or (algebra.plain and algebra.mul != LINEAR.mul):
        return term
    absent = field == algebra.zero
    return torch.where(absent, term.detach(), _apply(algebra.mul, weight, field.where(~absent, 1)))


def summed(algebra: Algebra, terms: Tensor, axis: int) -> Tensor:
    """The semiring's sum along an axis. At a tie the lowest index takes the gradient."""
    if algebra.reduction == "sum":
        return terms.sum(axis)
    if algebra.reduction == "other":
        total: Tensor = _Sum.apply(terms.movedim(axis, 0), algebra)
        return total
    peak = (terms.min(axis, keepdim=True) if algebra.descending else terms.max(axis, keepdim=True)).values
    if algebra.reduction == "log":
        # An infinite sum passes no gradient.
        peak, infinite = peak.detach(), peak.isinf()
        shares = (algebra.mu * torch.where(infinite, 0, terms - peak)).exp()
        peak = peak + shares.sum(axis, keepdim=True).log() / algebra.mu
    return peak.squeeze(axis)


class _Sum(torch.autograd.Function):
    """A sum along the first axis, differentiated by its `share`: a partial sum may lie on a singularity."""

    generate_vmap_rule = True

    @staticmethod
    def forward(terms: Tensor, algebra: Algebra) -> Tensor:
        total = torch.full_like(terms[0], algebra.zero)
        for term in terms:
            total = _apply(algebra.add, term, total)
        return total

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Algebra], output: Tensor) -> None:
        ctx.share = inputs[1].share
        ctx.save_for_backward(inputs[0], output)
        ctx.save_for_forward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        terms, total = ctx.saved_tensors
        return (grad * _apply(ctx.share, terms, total)).expand_as(terms), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return (tangent * _apply(ctx.share, *ctx.saved_tensors)).sum(0)


def multiply(product: Product, inputs: Sequence[Tensor]) -> Tensor:
    u, weight = inputs
    terms = _times(product.algebra, weight.reshape(*weight.shape, *[1] * (u.dim() - 2)), u.unsqueeze(1))
    return summed(product.algebra, terms, 2)


def correlate(correlation: Correlation, inputs: Sequence[Tensor]) -> Tensor:
    """The loop is over taps, with all fibres at once. A fibre that lacks a tap gets `zero` for it."""
    u, table, *bias = inputs
    algebra, dimensions, fibres = correlation.algebra, correlation.layout.dimensions, len(correlation.runs)
    extents = u.shape[-dimensions:]
    numbers = [
        {offset[-dimensions:]: tap for tap, offset in enumerate(correlation.offsets(f))}
        for f in range(fibres)
    ]
    offsets = list(dict.fromkeys(offset for own in numbers for offset in own))
    radii = [max(abs(offset[axis]) for offset in offsets) for axis in range(dimensions)]
    # The axes are batch, output channel, input channel, fibre and space.
    field = u.reshape(*u.shape[:2], fibres, *extents).unsqueeze(2 if correlation.depthwise else 1)
    for axis, radius in enumerate(radii, -dimensions):
        field = extend(field, axis, radius, correlation.boundary, algebra.zero)
    if algebra == LINEAR and not correlation.depthwise:
        return _convolved(correlation, field[:, 0], table, radii, *bias).reshape(
            len(u), len(table), *u.shape[2:]
        )
    table = table.reshape(*table.shape, *[1] * dimensions)
    every = torch.arange(fibres, device=u.device)
    sums: list[Tensor] = []
    for n in range(correlation.table_shape[3]):
        source = field[:, :, :, [own[min(n, len(own) - 1)] for own in correlation.sources]]
        terms: list[Tensor] = []
        for offset in offsets:
            read = source
            for axis, (radius, step, extent) in enumerate(
                zip(radii, offset, extents, strict=True), -dimensions
            ):
                read = read.narrow(axis, radius + step, extent)
            weight = table.select(3, n)[:, :, every, [own.get(offset, 0) for own in numbers]]
            present = [
                offset in own and n < len(row) for own, row in zip(numbers, correlation.sources, strict=True)
            ]
            if all(present):
                term = _times(algebra, weight, read)
            else:
                mask = torch.tensor(present, device=u.device).reshape(-1, *[1] * dimensions)
                term = _times(algebra, weight.where(mask, 1), read.where(mask, 1)).where(mask, algebra.zero)
            terms = [terms[0] + term] if terms and algebra.reduction == "sum" else [*terms, term]
        sums.append(summed(algebra, torch.stack(terms), 0))
    out = summed(algebra, summed(algebra, torch.stack(sums), 0), 2)
    out = out.reshape(*out.shape[:2], *u.shape[2:])
    return out + bias[0].reshape(-1, *[1] * (u.dim() - 2)) if bias else out


def _convolved(
    correlation: Correlation, padded: Tensor, table: Tensor, radii: Sequence[int], bias: Tensor | None = None
) -> Tensor:
    """A product for each pair of channels and each tap would be far larger than the field."""
    window, fibres = [2 * radius + 1 for radius in radii], []
    for f, sources in enumerate(correlation.sources):
        offsets = np.array(list(correlation.offsets(f)))[:, -len(radii) :]
        places = torch.tensor(np.ravel_multi_index(tuple((offsets + radii).T), window), device=table.device)
        taps = table[:, :, f, : len(sources), : len(places)].flatten(1, 2)
        kernel = taps.new_zeros(*taps.shape[:2], math.prod(window)).index_add(2, places, taps)
        read = padded[:, :, list(sources)].flatten(1, 2)
        fibres.append(CORRELATE[len(radii)](read, torch.unflatten(kernel, 2, window), bias))
    return torch.stack(fibres, 2)
