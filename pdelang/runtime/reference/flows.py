"""Flows, a node at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pdelang.codegen.plans import parameters_of
from pdelang.expression import Call, Entry, Input, Number
from pdelang.ir import Evolve, Flow
from pdelang.ir.graph import Across, Along, Apply, Graph, Inside, Shift, Table, operands_of
from pdelang.runtime.reference.expressions import evaluate


def run_flow(
    flow: Flow, inputs: Sequence[Tensor], evolve: Callable[[Evolve, Sequence[Tensor]], Tensor]
) -> Tensor:
    """`evolve` interprets the named terms."""
    shape, layout = inputs[0].shape, flow.layout
    parameters = dict(zip(parameters_of(flow.entries), inputs[flow.fields :], strict=True))
    u, *fixed = fields = [
        field.reshape(*shape[:2], layout.fibres or 1, *shape[-layout.dimensions :])
        for field in inputs[: flow.fields]
    ]
    frozen = {name: parameter.detach() for name, parameter in parameters.items()}
    for fit in flow.fits:
        field = fields[fit.field].detach()
        for _ in range(fit.steps):
            (field,) = run_graph(fit.smoothing, [field], frozen, flow.periodic)
        fixed += run_graph(fit.frame, [field], frozen, flow.periodic)
    for part in flow.parts * flow.rounds:
        if isinstance(part, Evolve):
            own = (parameters[name] for name in parameters_of(part.entries))
            u = evolve(part, [u.reshape(shape), *own]).reshape(u.shape)
        else:
            for _ in range(part.steps):
                (u,) = run_graph(part.graph, [u, *fixed], parameters, flow.periodic)
    return u.reshape(shape).clone()


def run_graph(
    graph: Graph, fields: Sequence[Tensor], parameters: Mapping[str, Tensor], periodic: bool
) -> list[Tensor]:
    """The fields have one fibre axis."""
    u = fields[0]
    like = u.new_empty([1] * (u.dim() - 1))
    last_uses = {operand: index for index, node in enumerate(graph.nodes) for operand in operands_of(node)}
    values: dict[int, Tensor] = {}
    for index, node in enumerate(graph.nodes):
        operands = [values[operand] for operand in operands_of(node)]
        if isinstance(node, Number | Entry | Input):
            values[index] = evaluate(node, parameters, fields, like)
        elif isinstance(node, Table):
            values[index] = u.new_tensor(node.values).reshape(-1, *[1] * (u.dim() - 3))
        elif isinstance(node, Apply):
            call = Call(node.function, tuple(map(Input, range(len(operands)))))
            values[index] = evaluate(call, parameters, operands, like)
        elif isinstance(node, Shift) and isinstance(node.direction, Across):
            values[index] = operands[0].expand_as(u)[:, :, list(node.direction.sources)]
        elif isinstance(node, Shift) and isinstance(node.direction, Along):
            axis, step = node.direction.axis, node.direction.step
            extent = u.shape[-1 - axis]
            there = torch.arange(extent, device=u.device) + step
            there = there % extent if periodic else there.clamp(0, extent - 1)
            values[index] = operands[0].expand_as(u).index_select(u.dim() - 1 - axis, there)
        elif isinstance(node, Inside):
            axis, step = node.direction.axis, node.direction.step
            extent = u.shape[-1 - axis]
            inside = torch.arange(extent, device=u.device) != (extent - 1 if step > 0 else 0)
            values[index] = torch.where(inside.reshape(-1, *[1] * axis), operands[0], operands[1])
        for operand in set(operands_of(node)) - set(graph.results):
            if last_uses[operand] == index:
                del values[operand]
    return [values[index].expand_as(u) for index in graph.results]
