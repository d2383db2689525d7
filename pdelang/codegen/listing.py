"""A program's IR, for reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pdelang import ir
from pdelang.codegen.printer import print_with_slopes
from pdelang.codegen.stages import listing
from pdelang.expression import Expression
from pdelang.ir import sphere as sphere_ir


def list_program(program: ir.Program) -> str:
    lines = [f"layer {program.name}: {program.channels} channels on {program.layout}"]
    lines += [f"  parameter {parameter.name} {list(parameter.shape)}" for parameter in program.parameters]
    for step in program.steps:
        lines.append(f"  {step.output} = {step.name}({', '.join(step.inputs)})")
        lines += [f"    {line}" for line in _details(step)]
    return "\n".join(lines)


def _details(step: ir.Step) -> Iterator[str]:
    match step.primitive:
        case ir.Evolve(_, _, stencils, rounds):
            yield f"rounds: {rounds}"
            for stencil in stencils:
                yield f"{stencil.term}: {len(stencil.taps)} taps, {stencil.semiring}, {stencil.boundary}"
                yield from (f"  {line}" for line in _weights(stencil.weights))
        case ir.Flow(_, _, _, _, fits, parts, rounds):
            yield f"rounds: {rounds}, gauge frames: {len(fits)}"
            for part in parts:
                if isinstance(part, ir.Evolve):
                    yield from (f"  {line}" for line in _details(ir.Step(step.name, part)))
                else:
                    yield f"{part.term}: {part.steps} step(s)"
                    yield from (f"  {line}" for line in listing(part.graph))
        case ir.Pointwise(_, _, expression):
            yield from _formulas("value", [expression], step.inputs)
        case ir.Project(_, layout, reduction):
            yield f"{reduction} over {layout.fibres} fibres"
        case ir.Lift(inputs, outputs, layout, boundary, coefficients):
            yield f"{inputs} to {outputs} channels on {layout}, {coefficients} coefficients, {boundary}"
        case ir.Convolve(inputs, outputs, bias, _, boundary, coefficients, sources):
            channels = f"{inputs} to {outputs} channels" if outputs else f"{inputs} channels, depthwise"
            yield f"{channels}, {coefficients} coefficients, {'with' if bias else 'no'} bias, {boundary}"
            yield f"each fibre reads {len(sources[0])} of {len(sources)}"
            if correlation := step.primitive.correlation:
                yield f"in {correlation.algebra.name}, with a table of {list(correlation.table_shape)}"
        case ir.Product(_, algebra, inputs, outputs, bias):
            yield f"{inputs} to {outputs} channels in {algebra.name}, {'with' if bias else 'no'} bias"
        case ir.CakeLift(orientations, boundary):
            yield f"cake wavelets at {orientations} orientations, {boundary}"
        case ir.Pool(_, reduction, factor):
            yield f"{reduction} over centred windows, factor {factor}"
        case ir.Resample(_, size, factor):
            yield (
                f"to size {list(size)}"
                if size
                else f"by factor {factor:g}"
                if factor
                else "to the call's size"
            )
        case ir.Mix(_, inputs, outputs, bias):
            yield f"{inputs} to {outputs} channels, {'with' if bias else 'no'} bias"
        case primitive if isinstance(primitive, sphere_ir.SphereStep):
            yield f"on {primitive.sphere}, {primitive.sphere.laplacian}"
            yield from map(str, sphere_ir.kernels_of(step.name, primitive).values())


def _weights(weights: ir.Radial | ir.Interpolation) -> Iterator[str]:
    if isinstance(weights, ir.Radial):
        yield f"poses: {len(weights.monomials)}"
        yield from _formulas("metric", weights.coefficients, [])
        yield from _formulas("profile", [weights.profile], ["squared"])
    else:
        frame = [f"frame[{i}]" for i in range(len(weights.frames[0]))]
        yield from _formulas("displacement", weights.displacement, frame)


def _formulas(label: str, expressions: Sequence[Expression], inputs: Sequence[str]) -> list[str]:
    printed = print_with_slopes(expressions, [], "double", inputs)
    return [*printed.declarations.splitlines(), f"{label}: {', '.join(printed.results)}"]
