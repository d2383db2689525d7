"""Builds graphs from ordinary arithmetic. Equal nodes are shared, and constants are folded."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang.analysis.freezing import NUMERIC
from pdelang.expression import LARGEST_UNROLLED_POWER, Call, Expression, Function, Input, Number
from pdelang.ir.graph import Along, Apply, Direction, Graph, Inside, Node, Operator, Shift, Table, operands_of

Constant: TypeAlias = float | NDArray[np.float64]
# Tables that agree to this share of their size are equal: cos² + sin² must become 1.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Value:
    builder: Builder
    index: int

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.index]

    @property
    def known(self) -> Constant | None:
        """The value, or one for each fibre, if it depends on no field and no parameter."""
        node = self.node
        return np.array(node.values) if isinstance(node, Table) else getattr(node, "value", None)

    @property
    def varies(self) -> bool:
        """Whether it depends on the position."""
        return self.builder.varying[self.index]

    def equals(self, number: float) -> bool:
        return self.node == Number(number)

    def __add__(self, other: Operand) -> Value:
        return self.builder.apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.apply("sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.apply("div", self, other)

    def __neg__(self) -> Value:
        return self.builder.apply("neg", self)


Operand: TypeAlias = Value | Constant


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.varying: list[bool] = []
        self._indices: dict[Node, int] = {}
        self._shifted: dict[tuple[int, Direction], Value] = {}
        self.zero, self.one = self.value(0.0), self.value(1.0)

    def add(self, node: Node) -> Value:
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
            inherits = isinstance(node, Apply) and any(self.varying[i] for i in node.operands)
            self.varying.append(inherits if isinstance(node, Apply) else isinstance(node, Input | Operator))
        return Value(self, self._indices[node])

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        values = np.ravel(operand).astype(np.float64)
        if len(values) == 1 or np.allclose(values, values[0], rtol=_ROUNDING, atol=0):
            return self.add(Number(float(values[0])))
        return self.add(Table(tuple(values.tolist())))

    def apply(self, function: Function, *operands: Operand) -> Value:
        values = [self.value(operand) for operand in operands]
        known = [value.known for value in values if value.known is not None]
        if len(known) < len(values):
            simpler = self._simplified(function, values)
            return simpler or self.add(Apply(tuple(value.index for value in values), function))
        with np.errstate(all="ignore"):
            result = NUMERIC[function](*known)
            if function in ("add", "sub"):
                result = np.where(abs(result) < _ROUNDING * np.abs(known[0]), 0.0, result)
        return self.value(result)

    def _simplified(self, function: Function, values: list[Value]) -> Value | None:
        a, b = values[0], values[-1]
        inner = b.node.function if isinstance(b.node, Apply) else None
        parts = [Value(self, index) for index in operands_of(b.node)]
        match function:
            case "add" | "sub" if b.equals(0):
                return a
            case "add" | "sub" if a.equals(0):
                return b if function == "add" else -b
            case "add" | "sub" if inner == "neg":
                return a - parts[0] if function == "add" else a + parts[0]
            case "neg" if inner == "neg":
                return parts[0]
            case "mul" if b.known is not None:
                return b * a
            case "mul" | "div" if a.equals(0):
                return a
            case "mul" if a.equals(1) or a.equals(-1):
                return b if a.equals(1) else -b
            case "mul" if a.known is not None and inner == "mul" and parts[0].known is not None:
                return a * parts[0] * parts[1]
            case "div" if a.varies and not b.varies:
                return a * (self.one / b)
            case "pow" if isinstance(b.node, Number) and b.node.value in range(LARGEST_UNROLLED_POWER + 1):
                return functools.reduce(Value.__mul__, [a] * int(b.node.value), self.one)
        return None

    def total(self, terms: Iterable[Operand]) -> Value:
        return functools.reduce(Value.__add__, terms, self.zero)

    def combine(self, terms: Iterable[tuple[Operand, Value]]) -> Value:
        """Σ weight · value. Equal values add their weights, and equal weights share one product."""
        weights: dict[Value, Value] = {}
        for weight, value in terms:
            weights[value] = weights.get(value, self.zero) + weight
        sums: dict[Value, Value] = {}
        for value, weight in weights.items():
            if -weight in sums:
                weight, value = -weight, -value
            sums[weight] = sums.get(weight, self.zero) + value
        return self.total(weight * value for weight, value in sums.items())

    def shift(self, value: Value, direction: Direction) -> Value:
        if value.varies:
            return self.add(Shift((value.index,), direction))
        if isinstance(direction, Along):
            return value
        if isinstance(value.node, Table):
            return self.value(np.array(value.node.values)[list(direction.sources)])
        if (key := (value.index, direction)) not in self._shifted:
            moved = [self.shift(Value(self, index), direction) for index in operands_of(value.node)]
            self._shifted[key] = self.rebuild(value.node, moved)
        return self._shifted[key]

    def inside(self, direction: Along, inside: Value, outside: Value) -> Value:
        return inside if inside == outside else self.add(Inside((inside.index, outside.index), direction))

    def rebuild(self, node: Node, operands: Sequence[Value]) -> Value:
        """A node of any graph, on other operands."""
        match node:
            case Apply():
                return self.apply(node.function, *operands)
            case Shift():
                return self.shift(operands[0], node.direction)
            case Inside():
                return self.inside(node.direction, *operands)
        return self.add(node)

    def replay(self, graph: Graph, leaves: dict[Node, Node] | None = None) -> list[Value]:
        """The value of each of a graph's nodes, with some of its leaves replaced."""
        values: list[Value] = []
        for node in graph.nodes:
            values.append(
                self.rebuild((leaves or {}).get(node, node), [values[i] for i in operands_of(node)])
            )
        return values

    def expression(self, expression: Expression, inputs: Sequence[Value] = ()) -> Value:
        if isinstance(expression, Call):
            return self.apply(
                expression.function, *(self.expression(a, inputs) for a in expression.arguments)
            )
        return inputs[expression.index] if isinstance(expression, Input) else self.add(expression)

    def graph(self, *results: Value) -> Graph:
        """The nodes that the results need."""
        needed = {result.index for result in results}
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(operands_of(self.nodes[index]))
        places = {index: place for place, index in enumerate(sorted(needed))}
        nodes = (
            replace(node, operands=tuple(places[i] for i in node.operands))
            if isinstance(node, Operator)
            else node
            for node in map(self.nodes.__getitem__, places)
        )
        return Graph(tuple(nodes), tuple(places[result.index] for result in results))
