"""A checked layer as a program."""

from __future__ import annotations

from dataclasses import dataclass, field

from pdelang import ir
from pdelang.analysis import checked, limits
from pdelang.errors import SpecError
from pdelang.lowering import kernels
from pdelang.lowering.convection import interpolation
from pdelang.lowering.effects import effect
from pdelang.lowering.lifting import convolve, lift


@dataclass
class Findings:
    """What sampling showed: a line on each kernel, and the warnings."""

    kernels: list[str] = field(default_factory=list)
    cautions: list[checked.Caution] = field(default_factory=list)


def lower(layer: checked.Layer) -> tuple[ir.Program, Findings]:
    findings = Findings(cautions=list(layer.cautions))
    steps = tuple(
        ir.Step(step.name, _primitive(step.operation, layer, findings), step.inputs, step.output)
        for step in layer.steps
    )
    spaces = (grid.description for grid in (layer.declared, layer.grid, layer.output))
    declared, start, end = spaces
    return ir.Program(layer.name, layer.channels, declared, start, end, layer.parameters, steps), findings


def _primitive(operation: checked.Operation, layer: checked.Layer, findings: Findings) -> ir.Primitive:
    match operation:
        case checked.Lifting():
            return lift(operation)
        case checked.Convolution():
            return convolve(operation)
        case checked.Evolution():
            stencils = tuple(_stencil(term, operation, layer, findings) for term in operation.terms)
            return ir.Evolve(operation.origin, operation.grid.layout, stencils, operation.rounds)
    return operation


def _stencil(
    term: checked.Term, evolution: checked.Evolution, layer: checked.Layer, findings: Findings
) -> ir.Stencil:
    grid, equation = evolution.grid, term.equation
    weights: ir.Radial | ir.Interpolation
    if isinstance(equation, checked.Convection):
        shifts, taps, weights = interpolation(equation, term.duration, grid, layer.leaves)
    else:
        samples = kernels.sample(grid, equation.window)
        if samples is None:
            message = f"this term's window has more taps than the limit of {limits.MAX_TAPS:,}"
            raise SpecError(
                message, term.node.span, ("use a smaller `window`, and more `steps` to reach as far",)
            )
        outcome = effect(term, equation, grid, samples, layer)
        warnings = list(outcome.warnings)
        if outcome.fault:
            message, fix = outcome.fault
            if not term.provisional:
                raise SpecError(message, term.node.span, (f"fix: {fix}",))
            warnings.append(f"with the example values, {message}; {fix}")
        findings.kernels.append(f"{term.node.text}: {outcome.summary}")
        findings.cautions += [checked.Caution(warning, term.node.span) for warning in warnings]
        shifts, taps = samples.shifts, samples.taps
        weights = kernels.radial(
            equation.metric, samples, kernels.profile(equation, term.duration), layer.leaves
        )

    fibres = grid.fibres or 1
    sources = tuple(tuple((fibre + shift) % fibres for shift in shifts) for fibre in range(fibres))
    semiring = equation.semiring if isinstance(equation, checked.Morphology) else ir.Semiring("linear")
    return ir.Stencil(term.node.text, semiring, evolution.boundary, sources, taps, weights)
