"""Expressions with derivatives as graphs of finite differences, and the steps that they take in time."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from pdelang import ir
from pdelang.analysis import calculus, checked, vectors
from pdelang.analysis.builder import Builder, Value
from pdelang.analysis.calculus import Cometric, Formula
from pdelang.analysis.vectors import Matrix
from pdelang.errors import SpecError
from pdelang.expression import Entry, Input, Number
from pdelang.ir.graph import Node, operands_of
from pdelang.lowering import gauge, stability
from pdelang.lowering.differences import Differences

MAX_STEPS = 1_000_000
MAX_GRAPH = 20_000
# Of a step times the largest eigenvalue. At 2 the finest pattern would never fade, and above 1 it changes
# sign, which only shows in a flow of few steps.
_STRIDE, _CLAMPED_STRIDE, _FEW_STEPS = 1.8, 1.9, 32


@dataclass(frozen=True)
class Lowered:
    part: ir.Explicit
    summary: str
    warnings: tuple[str, ...]


def lower_formula(formula: Formula, flow: checked.Flow, layer: checked.Layer, fits: list[ir.Fit]) -> Lowered:
    """Gauge frames are appended to `fits`."""
    sampler = _Sampler(formula, flow, fits)
    builder = sampler.builder
    if flow.time is None:
        result, steps, summary = sampler.values[formula.result], 1, ""
    else:
        result, steps, summary = _stepped(sampler, flow.time / flow.rounds, layer)
    graph = builder.graph(result)
    if len(graph.nodes) > MAX_GRAPH:
        message = f"this expression takes more operations on the grid than the limit of {MAX_GRAPH}"
        raise SpecError(message, formula.place.span)
    if sampler.fitted and not any(isinstance(n, Input) and n.index >= flow.fields for n in graph.nodes):
        del fits[-len(sampler.fitted) :]
        sampler.warnings.append(
            "a gauge frame changes nothing without `coherence` or a lateral weight of its own"
        )
    return Lowered(ir.Explicit(formula.text, graph, steps), summary, tuple(sampler.warnings))


def _stepped(sampler: _Sampler, duration: float, layer: checked.Layer) -> tuple[Value, int, str]:
    formula, flow, builder = sampler.formula, sampler.flow, sampler.builder

    def starts_negative(value: Value) -> bool:
        return any(_at_initial_parameters(value, layer, share) < 0 for share in (0, 0.5, 1))

    found = stability.analyse(formula, sampler.values, sampler.bound, starts_negative)
    if found.slope.equals(0):
        raise SpecError("this term is zero, so it would do nothing", formula.place.span)
    trained = not found.trained.equals(0)
    if not flow.rounds_given and (trained or not found.complete):
        reason = "depends on trainable coefficients" if found.complete else "cannot be derived"
        hint = "add a line such as `steps 20` above; each is one explicit Euler step"
        raise SpecError(f"a stable time step for this expression {reason}", formula.place.span, (hint,))
    needed = duration * found.fixed
    if not needed / _STRIDE * flow.rounds <= MAX_STEPS:
        message = (
            f"this flow needs {needed / _STRIDE * flow.rounds:.3g} steps, and the limit is {MAX_STEPS:,}"
        )
        if not formula.provisional:
            hint = "use a shorter `time`, a larger `eps` or larger metric weights"
            raise SpecError(message, formula.place.span, (hint,))
        sampler.warnings.append(f"with the example values, {message}")
        needed = 1.0
    steps = max(math.ceil(needed / _STRIDE), min(math.ceil(needed), math.ceil(_FEW_STEPS / flow.rounds)), 1)
    dt = duration / steps
    summary = f"{steps * flow.rounds} explicit step(s) of {dt:.3g}"
    step = builder.value(dt)
    if trained:
        rate = found.trained + found.fixed
        step = step / builder.apply("max", rate * (dt / _CLAMPED_STRIDE), 1.0)
        load = _at_initial_parameters(rate, layer) * dt / _CLAMPED_STRIDE
        summary += f", which at the mean initial parameters is {load:.0%} of the stable limit"
        if load > 1:
            enough = f"{load * steps * flow.rounds + 0.5:.0f}"
            sampler.warnings.append(
                f"this flow is slowed {load:.3g} times to stay stable; `steps {enough}` would do"
            )
    if not found.complete:
        summary += "; its stability is not proved"
    return builder.add(Input(0)) + step * found.slope, steps, summary


def _at_initial_parameters(value: Value, layer: checked.Layer, share: float = 0.5) -> float:
    """With each entry this share of the way through its initial range."""
    leaves: dict[Node, Node] = {
        Entry(parameter.name, index): Number(low + share * (high - low))
        for parameter in layer.parameters
        for index, (low, high) in enumerate(parameter.ranges)
    }
    graph = value.builder.graph(value)
    return float(Builder().replay(graph, leaves)[graph.results[0]].known or 0)


class _Sampler:
    """Gives each node of a formula its value on the grid."""

    def __init__(self, formula: Formula, flow: checked.Flow, fits: list[ir.Fit]) -> None:
        self.formula, self.flow, self.fits = formula, flow, fits
        self.builder = Builder()
        self.fitted: dict[Cometric, int] = {}
        self.warnings: list[str] = []
        self.values: list[Value] = []
        for node in formula.nodes:
            self.values.append(self._sample(node, [self.values[i] for i in operands_of(node)]))

    @functools.cached_property
    def scheme(self) -> Differences:
        return Differences(self.builder, self.flow.grid, self.flow.boundary)

    def bound(self, cometric: Cometric) -> Value:
        matrix, scheme = self._in_frame(cometric), self.scheme
        if cometric.gauge:
            axis = gauge.main_axis(scheme)
            fastest = self.builder.apply("max", matrix[axis][axis], matrix[1][1])
            for i in range(scheme.dimensions):
                matrix[i][i] = fastest
        return stability.spectral_bound(scheme, matrix)

    def _sample(self, node: Node, operands: list[Value]) -> Value:
        match node:
            case calculus.Jet():
                return self.scheme.derivative(operands[0], node.orders)
            case calculus.Transport():
                return self.scheme.divergence(self.scheme.from_frame(operands))
            case calculus.Inner():
                return self.scheme.inner(operands[0], operands[1], self._on_grid(node.cometric, operands[0]))
            case calculus.Divergence():
                return self.scheme.diffusion(
                    operands[0], self._on_grid(node.cometric, operands[0]), *operands[1:]
                )
        return self.builder.rebuild(node, operands)

    def _in_frame(self, cometric: Cometric) -> Matrix:
        return [[self.values[entry] for entry in row] for row in cometric.entries]

    def _on_grid(self, cometric: Cometric, field: Value) -> Matrix:
        builder, scheme, matrix = self.builder, self.scheme, self._in_frame(cometric)
        if cometric.gauge:
            key = replace(cometric, coherence=None)
            if key not in self.fitted:
                self.fitted[key] = self.flow.fields + sum(len(fit.frame.results) for fit in self.fits)
                self.fits.append(gauge.fit(scheme, cometric.gauge, matrix))
            whole, main = gauge.adapted(scheme, matrix, self.fitted[key])
        else:
            whole, axis = scheme.matrix_from_frame(matrix), gauge.main_axis(scheme)
            forward = [row[i] if i == axis else builder.zero for i, row in enumerate(matrix)]
            main = scheme.matrix_from_frame(gauge.diagonal(builder, forward))
        if cometric.coherence is None:
            return whole
        across = [[a - b for a, b in zip(*rows, strict=True)] for rows in zip(whole, main, strict=True)]
        confidence = builder.apply("abs", scheme.diffusion(field, across, builder.one, builder.one))
        scale = stability.magnitude(self.values[cometric.coherence])
        scale = builder.apply("max", scale, math.sqrt(vectors.SMALLEST_SQUARE))
        isotropy = builder.apply("exp", confidence / -scale)
        return [
            [a + isotropy * b for a, b in zip(*rows, strict=True)] for rows in zip(main, across, strict=True)
        ]
