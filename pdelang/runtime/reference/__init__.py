"""The IR in plain torch: slow, on any device, and differentiated by autograd.

torch.compile traces this package, and torch 2.10 cannot trace a match statement on classes. Hence isinstance.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.codegen.plans import parameters_of
from pdelang.codegen.render import Generated
from pdelang.ir import Bank, Correlation, Evolve, Flow, Layout, Mix, Pointwise, Product, Project, Rescale
from pdelang.runtime.reference.expressions import evaluate
from pdelang.runtime.reference.flows import run_flow
from pdelang.runtime.reference.graphs import interpret_graph
from pdelang.runtime.reference.semirings import correlate, multiply
from pdelang.runtime.reference.spatial import apply_bank, rescale
from pdelang.runtime.reference.stencils import apply_stencil
from pdelang.runtime.reference.tables import build_table


def interpret(primitive: Generated, inputs: Sequence[Tensor]) -> Tensor:
    """`inputs` are the primitive's fields and then its parameters."""
    u = inputs[0]
    if isinstance(primitive, Evolve):
        layout, stencils, rounds = primitive.layout, primitive.stencils, primitive.rounds
        parameters = dict(zip(parameters_of(primitive.entries), inputs[1:], strict=True))
        tables = [build_table(stencil, layout, parameters, u) for stencil in stencils]
        u = _by_fibre(u, layout)
        for stencil, table in list(zip(stencils, tables, strict=True)) * rounds:
            u = apply_stencil(stencil, table, u)
        return u.reshape(inputs[0].shape)
    if isinstance(primitive, Flow):
        return run_flow(primitive, inputs, interpret)
    if isinstance(primitive, Pointwise):
        fields, expression = primitive.fields, primitive.expression
        parameters = dict(zip(parameters_of(primitive.entries), inputs[fields:], strict=True))
        return (
            evaluate(expression, parameters, inputs[:fields], u.new_empty([1] * (u.dim() - 1)))
            .expand_as(u)
            .clone()
        )
    if isinstance(primitive, Project):
        layout, reduction, measure = primitive.layout, primitive.reduction, primitive.measure
        u = _by_fibre(u, layout)
        if reduction in ("max", "min"):
            # Unlike amax, these give a tie's gradient to the lowest index.
            return (u.max(2) if reduction == "max" else u.min(2)).values
        u = u * u.new_tensor(measure).reshape(-1, *[1] * layout.dimensions) if measure else u
        return u.sum(2) if reduction == "sum" else u.mean(2)
    if isinstance(primitive, Product):
        return multiply(primitive, inputs)
    if isinstance(primitive, Correlation):
        return correlate(primitive, inputs)
    if isinstance(primitive, Bank):
        return apply_bank(primitive, u, inputs[1])
    if isinstance(primitive, Rescale):
        return rescale(primitive, u, inputs[1].shape[1:])
    if isinstance(primitive, Mix):
        with torch.autocast("cuda" if u.is_cuda else "cpu", enabled=False):
            mixed = inputs[1] @ u.flatten(2)
        return torch.unflatten(mixed + inputs[2][:, None] if len(inputs) > 2 else mixed, 2, u.shape[2:])
    return interpret_graph(primitive, inputs)


def _by_fibre(u: Tensor, layout: Layout) -> Tensor:
    """The field with exactly one fibre axis."""
    return u.reshape(*u.shape[:2], layout.fibres or 1, *u.shape[-layout.dimensions :])
