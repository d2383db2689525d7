"""How fast the right-hand side of `du/dt` can change a field, which limits an explicit step."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pdelang.analysis.builder import Value
from pdelang.analysis.calculus import Cometric, Divergence, Formula
from pdelang.analysis.vectors import Matrix
from pdelang.expression import Input
from pdelang.ir.graph import Apply, operands_of
from pdelang.lowering.differences import Differences
from pdelang.lowering.ranges import Ranges

# A sum of terms. Each is a product of nodes, with the main one first, and has a coefficient that is no field.
_Terms: TypeAlias = dict[tuple[int, ...], Value]
_MAX_TERMS = 64


@dataclass(frozen=True)
class Analysed:
    """`fixed` and `trained` add up to a bound on the eigenvalues of the terms that have one."""

    slope: Value
    fixed: float
    trained: Value
    complete: bool


def spectral_bound(scheme: Differences, cometric: Matrix) -> Value:
    """Of div(cometric · d), for a constant cometric in the frame. It holds for any smaller one too."""
    builder, d = scheme.builder, scheme.dimensions
    speeds, rest = scheme.split(scheme.matrix_from_frame(cometric))
    stiffness = [4 * float(np.sum([arm.weight for arm in star.arms], axis=0).max()) for star in scheme.stars]
    coupled = sum(any(not entry.equals(0) for entry in row) for row in rest)
    if scheme.grid.fibres and (coupled or len(set(speeds[:d])) > 1):
        # The spatial part turns with the fibre, but keeps its trace.
        speeds[:d], stiffness[:d] = (cometric[i][i] for i in range(d)), [max(stiffness[:d])] * d
    # Central cross terms raise the symbol's maximum by this, once three directions are coupled.
    excess = coupled**2 / (4 * (coupled - 1)) if coupled > 2 else 1.0
    return builder.combine(zip(stiffness, speeds, strict=True)) * excess


def magnitude(value: Value) -> Value:
    """A clamp would stop the training of a value below 0, and `abs` that of one at 0."""
    return value.builder.apply("if_less", value, 0.0, -value, value)


def analyse(
    formula: Formula,
    values: Sequence[Value],
    bound: Callable[[Cometric], Value],
    starts_negative: Callable[[Value], bool],
) -> Analysed:
    """`values` are the discretised nodes. Training never turns a forward diffusion into a backward one."""
    builder, nodes, ranges = values[0].builder, formula.nodes, Ranges(formula.nodes, values)
    evolves: list[bool] = []
    for node in nodes:
        evolves.append(node == Input(0) or any(evolves[i] for i in operands_of(node)))
    parts, fixed, trained, complete = [], 0.0, builder.zero, True
    for (main, *factors), coefficient in _terms(formula, values).items():
        node, rate = nodes[main], None
        if isinstance(node, Divergence) and nodes[node.operands[0]] == Input(0):
            size = _diffusivity(ranges, factors, *node.operands[1:])
            if size:
                backward = starts_negative(coefficient)
                coefficient = coefficient if backward else magnitude(coefficient)
                rate = builder.apply("max", coefficient, 0.0) * size * bound(node.cometric)
                complete &= not backward
        elif node == Input(0):
            rate = builder.apply("abs", coefficient)
        # One step of du/dt = −u is stable, but says little.
        complete &= (isinstance(node, Divergence) and rate is not None) or not any(
            evolves[i] for i in (main, *factors)
        )
        if rate and isinstance(rate.known, float):
            fixed += rate.known
        elif rate:
            trained += rate
        parts.append((coefficient, math.prod((values[i] for i in factors), start=values[main])))
    return Analysed(builder.combine(parts), fixed, trained, complete)


def _diffusivity(ranges: Ranges, outer: list[int], factor: int, divisor: int) -> Value | None:
    """A bound on the product of the outer factors with factor / divisor, if that is never negative."""
    outer, builder = list(outer), ranges.builder
    if divisor in outer and ranges.lower(divisor):
        # s / mean(s, s′) is at most 2.
        outer.remove(divisor)
        result = builder.value(2.0)
    elif (least := ranges.lower(divisor)) and not least.equals(0):
        result = builder.one / least
    else:
        return None
    for index in (factor, *outer):
        if (most := ranges.upper(index)) is None:
            return None
        result *= most
    return result


def _terms(formula: Formula, values: Sequence[Value]) -> _Terms:
    builder = values[0].builder
    found: list[_Terms] = []
    for index, node in enumerate(formula.nodes):
        terms: _Terms = {}
        if isinstance(node, Apply) and node.function in ("add", "sub", "neg") and values[index].varies:
            signs = {"add": (1.0, 1.0), "sub": (1.0, -1.0), "neg": (-1.0,)}[node.function]
            for operand, sign in zip(node.operands, signs, strict=True):
                for product, coefficient in found[operand].items():
                    terms[product] = terms.get(product, builder.zero) + coefficient * sign
        elif isinstance(node, Apply) and node.function == "mul":
            for factor, other in (node.operands, node.operands[::-1]):
                if not values[factor].varies:
                    terms = {product: values[factor] * c for product, c in found[other].items()}
                    break
                if any(isinstance(formula.nodes[product[0]], Divergence) for product in found[other]):
                    scaled = found[factor] if len(found[factor]) == 1 else {(factor,): builder.one}
                    ((factors, scale),) = scaled.items()
                    terms = {(*product, *factors): scale * c for product, c in found[other].items()}
        usable = terms and sum(map(len, terms)) <= _MAX_TERMS
        found.append(terms if usable else {(index,): builder.one})
    return found[formula.result]
