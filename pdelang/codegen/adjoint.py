"""The adjoint of a graph, as a graph of the same kind: every shift is undone by a gather."""

from __future__ import annotations

from collections.abc import Sequence

from pdelang.analysis.builder import Builder, Value
from pdelang.codegen.derivatives import partials
from pdelang.expression import Call, Entry, Expression, Input
from pdelang.ir.graph import Along, Apply, Direction, Graph, Inside, Node, Shift, operands_of


def adjoint(graph: Graph, variables: Sequence[Input | Entry], seed: Input, periodic: bool) -> Graph:
    """The gradient by each variable, where `seed` is that of the result. An entry's is still to be summed."""
    builder = Builder()
    found = builder.replay(graph)[graph.results[0]]
    forward = list(builder.nodes)
    active: list[bool] = []
    for node in forward:
        active.append(node in variables or any(active[i] for i in operands_of(node)))
    gradients = {found.index: builder.add(seed)}
    for index in reversed(range(len(forward))):
        if active[index] and index in gradients:
            shares = _shares(Value(builder, index), gradients[index], periodic)
            for operand, share in zip(operands_of(forward[index]), shares, strict=True):
                gradients[operand] = gradients.get(operand, builder.zero) + share
    results = [gradients.get(builder.add(variable).index, builder.zero) for variable in variables]
    plain = builder.graph(*results)
    return min(plain, _FarEnds(builder, len(forward), results).graph(), key=lambda g: len(shifted_fields(g)))


def shifted_fields(graph: Graph) -> list[int]:
    """The intermediate results that neighbours read, and which therefore need memory."""
    read = {node.operands[0] for node in graph.nodes if isinstance(node, Shift)}
    return sorted(index for index in read if not isinstance(graph.nodes[index], Input))


def _shares(value: Value, gradient: Value, periodic: bool) -> list[Value]:
    """What each operand receives."""
    builder, node = value.builder, value.node
    operands, zero = [Value(builder, index) for index in operands_of(node)], builder.zero
    match node:
        case Shift(_, Along() as direction) if not periodic:
            returned = builder.inside(direction.opposite, builder.shift(gradient, direction.opposite), zero)
            return [returned + builder.inside(direction, zero, gradient)]
        case Shift(_, direction):
            return [builder.shift(gradient, direction.opposite)]
        case Inside(_, direction):
            return [builder.inside(direction, gradient, zero), builder.inside(direction, zero, gradient)]
        case Apply(_, "if_less"):
            branches = ((gradient, zero), (zero, gradient))
            return [zero, zero, *(builder.apply("if_less", *operands[:2], *pair) for pair in branches)]
        case Apply(_, function):
            call = Call(function, tuple(map(Input, range(len(operands)))))

            def build(part: Expression) -> Value:
                if part == call or not isinstance(part, Call):
                    return builder.expression(part, operands)
                arguments = list(map(build, part.arguments))
                # One reciprocal serves all the quotients by a value.
                if part.function == "div":
                    return arguments[0] * (builder.one / arguments[1])
                return builder.apply(part.function, *arguments)

            return [gradient * build(partial) for partial in partials(call)]
    return []


class _FarEnds:
    """Rewrites the gathers of an adjoint to need fewer fields in memory.

    What a neighbour sends back along one arm is computed here instead, from the fields that it is made of.
    """

    def __init__(self, source: Builder, forward: int, results: list[Value]) -> None:
        self.source, self.results = source, results
        nodes = source.nodes
        self.stored = {node.operands[0] for node in nodes[:forward] if isinstance(node, Shift)}
        self.gathers = {i: n for i, n in enumerate(nodes) if i >= forward and isinstance(n, Shift)}
        # The arms that a node reads along by itself, and the gathers that it is part of.
        self.arms: list[frozenset[Direction]] = []
        for node in nodes:
            own = [node.direction] if isinstance(node, Shift | Inside) else []
            self.arms.append(frozenset(own).union(*(self.arms[i] for i in self._parts(node))))
        self.owners: list[set[Direction]] = [set() for _ in nodes]
        for index in reversed(range(len(nodes))):
            if gather := self.gathers.get(index):
                self.owners[gather.operands[0]].add(gather.direction)
            for part in self._parts(nodes[index]):
                self.owners[part] |= self.owners[index]
        self.builder = Builder()
        self.values: list[Value] = []
        self._moved: dict[tuple[int, Direction], Value] = {}

    def graph(self) -> Graph:
        for index, node in enumerate(self.source.nodes):
            if gather := self.gathers.get(index):
                self.values.append(self._at(gather.operands[0], gather.direction))
            else:
                self.values.append(self.builder.rebuild(node, [self.values[i] for i in operands_of(node)]))
        return self.builder.graph(*(self.values[result.index] for result in self.results))

    def _parts(self, node: Node) -> list[int]:
        return [] if isinstance(node, Shift) else [i for i in operands_of(node) if i not in self.stored]

    def _at(self, index: int, direction: Direction) -> Value:
        """The node's value at a neighbour. It is only used where that lies inside the image."""
        if (index, direction) not in self._moved:
            self._moved[index, direction] = self._move(index, direction)
        return self._moved[index, direction]

    def _move(self, index: int, direction: Direction) -> Value:
        node, back = self.source.nodes[index], direction.opposite
        if isinstance(node, Shift) and node.direction == back and index not in self.gathers:
            return self.values[node.operands[0]]
        if isinstance(node, Inside) and node.direction == back:
            return self._at(node.operands[0], direction)
        if isinstance(node, Apply) and self.source.varying[index] and index not in self.stored:
            is_scaled = sum(self.source.varying[i] for i in node.operands) == 1 and node.function in (
                "mul",
                "neg",
            )
            if is_scaled or self.arms[index] == {back} or self.owners[index] == {direction}:
                return self.builder.apply(node.function, *(self._at(i, direction) for i in node.operands))
        return self.builder.shift(self.values[index], direction)
