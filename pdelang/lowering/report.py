"""The text that `pdelang check` prints for a layer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from pdelang import ir
from pdelang.analysis import checked
from pdelang.ir import sphere as sphere_ir
from pdelang.lowering.layers import Findings


def report(signature: str, layer: checked.Layer, program: ir.Program, findings: Findings) -> str:
    shapes = dict(_parameter_shapes(program))
    total = sum(map(math.prod, shapes.values()))
    groups = {layer.grid.space.group.name: None} | {
        step.operation.grid.space.group.name: None
        for step in layer.steps
        if isinstance(
            step.operation, checked.Evolution | checked.Flow | checked.Lifting | checked.Convolution
        )
    }
    verdict = f"the continuous layer is equivariant under {' ∩ '.join(groups)}"
    sections = {
        "input": [f"{layer.channels} channels on {layer.grid.space}"],
        "examples": [", ".join(f"{name} = {value}" for name, value in layer.examples.items())],
        "steps": [line for step in layer.steps for line in describe_step(step)],
        "parameters": [f"{name} {list(shape)}" for name, shape in shapes.items()] + [f"{total:,} in all"],
        "proved": [*layer.proved, verdict],
        "kernels": findings.kernels,
    }
    lines = [f"layer {signature}"]
    for title, entries in sections.items():
        lines += _section(title, [entry for entry in entries if entry])
    return "\n".join([*lines, *map(str, findings.cautions)])


def _section(title: str, entries: Sequence[str]) -> list[str]:
    return [f"  {title if index == 0 else '':<12}{entry}" for index, entry in enumerate(entries)]


def describe_step(step: checked.Step) -> Iterator[str]:
    yield step.node.text
    if isinstance(step.operation, checked.Evolution | checked.Flow) and step.operation.time:
        formula = step.operation.formula.removeprefix("+ ")
        yield f"  ∂u/∂t = {formula}, until t = {step.operation.time:g} in {step.operation.rounds} round(s)"


def _parameter_shapes(program: ir.Program) -> Iterator[tuple[str, tuple[int, ...]]]:
    for parameter in program.parameters:
        yield parameter.name, parameter.shape
    for step in program.steps:
        match step.primitive:
            case ir.Lift() as lift:
                yield f"{step.name}.weight", (lift.out_channels, lift.in_channels, *lift.coefficients)
            case ir.Convolve() as convolve:
                outputs = convolve.out_channels or convolve.in_channels
                inputs = convolve.in_channels if convolve.out_channels else 1
                yield f"{step.name}.weight", (outputs, inputs, *convolve.coefficients)
                if convolve.bias:
                    yield f"{step.name}.bias", (outputs,)
            case ir.Mix() | ir.Product() as mix:
                yield f"{step.name}.weight", (mix.out_channels, mix.in_channels)
                if mix.bias:
                    yield f"{step.name}.bias", (mix.out_channels,)
            case sphere_ir.Chebyshev(_, _, inputs, outputs, degree):
                yield f"{step.name}.weight", (outputs, inputs, degree + 1)
            case ir.BatchNorm() as norm:
                yield f"{step.name}.weight", (norm.channels,)
                yield f"{step.name}.bias", (norm.channels,)
