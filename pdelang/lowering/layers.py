"""A checked layer as a program."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from pdelang import ir
from pdelang.analysis import checked
from pdelang.errors import SpecError
from pdelang.geometry.grids import description
from pdelang.geometry.sphere_grid import SphereGrid
from pdelang.ir import sphere as sphere_ir
from pdelang.lowering import kernels
from pdelang.lowering.bases import convolve, lift
from pdelang.lowering.convection import interpolation
from pdelang.lowering.effects import Effect, effect
from pdelang.lowering.flows import lower_formula
from pdelang.lowering.sphere import sphere_term
from pdelang.lowering.windows import WindowError, sample


@dataclass
class Findings:
    """What sampling showed: a line on each kernel, and the warnings."""

    kernels: list[str] = field(default_factory=list)
    cautions: list[checked.Caution] = field(default_factory=list)

    def add(self, term: checked.Term, outcome: Effect) -> None:
        warnings = list(outcome.warnings)
        if outcome.fault:
            message, fix = outcome.fault
            if not term.provisional:
                raise SpecError(message, term.node.span, (f"fix: {fix}",))
            warnings.append(f"with the example values, {message}; {fix}")
        self.kernels.append(f"{term.node.text}: {outcome.summary}")
        self.cautions += [checked.Caution(warning, term.node.span) for warning in warnings]


def lower(layer: checked.Layer) -> tuple[ir.Program, Findings]:
    findings = Findings(cautions=list(layer.cautions))
    steps = tuple(
        ir.Step(step.name, _primitive(step.operation, layer, findings), step.inputs, step.output)
        for step in layer.steps
    )
    declared, start, end = map(description, (layer.declared, layer.grid, layer.output))
    return ir.Program(layer.name, layer.channels, declared, start, end, layer.parameters, steps), findings


def _primitive(operation: checked.Operation, layer: checked.Layer, findings: Findings) -> ir.Primitive:
    match operation:
        case checked.Lifting():
            return lift(operation)
        case checked.Convolution():
            return convolve(operation)
        case checked.Evolution(grid=SphereGrid(sphere=sphere)):
            terms = tuple(sphere_term(term, operation, layer, findings.add) for term in operation.terms)
            return sphere_ir.SphereEvolve(operation.origin, sphere, terms, operation.rounds)
        case checked.Evolution():
            stencils = tuple(_stencil(term, operation, layer, findings) for term in operation.terms)
            return ir.Evolve(operation.origin, operation.grid.layout, stencils, operation.rounds)
        case checked.Flow():
            return _flow(operation, layer, findings)
    return operation


def _flow(flow: checked.Flow, layer: checked.Layer, findings: Findings) -> ir.Flow:
    fits: list[ir.Fit] = []
    parts: list[ir.Explicit | ir.Evolve] = []
    for part in flow.parts:
        if isinstance(part, checked.Evolution):
            named = _primitive(replace(part, rounds=1), layer, findings)
            assert isinstance(named, ir.Evolve)
            parts.append(named)
        else:
            lowered = lower_formula(part, flow, layer, fits)
            findings.kernels += [f"{part.text}: {lowered.summary}"] if lowered.summary else []
            findings.cautions += [checked.Caution(warning, part.place.span) for warning in lowered.warnings]
            parts.append(lowered.part)
    periodic = flow.boundary == "periodic"
    return ir.Flow(
        flow.origin, flow.grid.layout, periodic, flow.fields, tuple(fits), tuple(parts), flow.rounds
    )


def _stencil(
    term: checked.Term, evolution: checked.Evolution, layer: checked.Layer, findings: Findings
) -> ir.Stencil:
    grid, equation = evolution.grid, term.equation
    weights: ir.Radial | ir.Interpolation
    if isinstance(equation, checked.Convection):
        sources, taps, weights = interpolation(equation, term.duration, grid, layer.leaves)
    else:
        jacobian = isinstance(equation, checked.Diffusion) and equation.jacobian
        try:
            samples = sample(grid, equation.window, jacobian=jacobian)
        except WindowError as error:
            notes = ("use a smaller `window`, and more `steps` to reach as far",)
            raise SpecError(f"this term's window {error}", term.node.span, notes) from None
        findings.add(term, effect(term, equation, grid, samples, layer))
        sources, taps = samples.sources, samples.taps
        weights = kernels.radial(equation, term.duration, samples, layer.leaves)

    semiring = equation.semiring if isinstance(equation, checked.Morphology) else ir.Semiring("linear")
    return ir.Stencil(
        term.node.text, semiring, evolution.boundary, tuple(map(tuple, sources.tolist())), taps, weights
    )
