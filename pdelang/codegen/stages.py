"""A graph as stages of straight-line code. A stage ends where neighbours must see each other's results."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from pdelang.codegen.adjoint import shifted_fields
from pdelang.codegen.printer import print_with_slopes
from pdelang.expression import Call, Entry, Expression, Function, Input, Number
from pdelang.ir.graph import Across, Along, Apply, Direction, Graph, Inside, Shift, Table, operands_of

# Longer expressions are broken up, for the reader and for the printer's recursion.
_LONGEST = 12
# The innermost loop that a value depends on.
_FIBRES, _POINTS = 1, 2


@dataclass(frozen=True)
class Read:
    """`name` is the field `source` at a neighbour: one of `side`, `fibres` and neither says which."""

    name: str
    source: str
    side: Along | None
    fibres: str | None


@dataclass
class Stage:
    """`steady` lines hold for a whole fibre. `results` go to `writes`, or are the graph's own."""

    writes: list[str]
    reads: list[Read] = field(default_factory=list)
    borders: list[Along] = field(default_factory=list)
    steady: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def side_name(side: Along) -> str:
    return f"{'xyz'[side.axis]}_{'next' if side.step > 0 else 'last'}"


def _call(function: Function, arguments: tuple[Expression, ...]) -> Call:
    match function, arguments:
        case "div", (Number(1.0), Call("sqrt", root)):
            return Call("inverse_root", root)
    return Call(function, arguments)


class Staged:
    """Inputs are called `u0`, `u1`... and intermediate fields `v0`, `v1`..."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.fields = {index: f"v{place}" for place, index in enumerate(shifted_fields(graph))}
        self.tables: dict[str, tuple[float, ...]] = {}
        self.permutations: dict[Across, str] = {}
        # The lines that depend on the parameters alone, by node.
        self.constants: dict[int, str] = {}
        self._depths: list[int] = []
        self._loops: list[int] = []
        for node in graph.nodes:
            operands = operands_of(node)
            waits = isinstance(node, Shift) and operands[0] in self.fields
            self._depths.append(max((self._depths[i] for i in operands), default=0) + waits)
            own = _POINTS if isinstance(node, Input | Inside) else _FIBRES * isinstance(node, Table)
            self._loops.append(max([own, *(self._loops[i] for i in operands)]))
        last = max(self._depths[index] for index in graph.results)
        self.stages = [self._stage(depth, last) for depth in range(last + 1)]

    @property
    def functions(self) -> set[str]:
        return {node.function for node in self.graph.nodes if isinstance(node, Apply)}

    def _stage(self, depth: int, last: int) -> Stage:
        written = [index for index in self.fields if self._depths[index] == depth]
        targets = list(self.graph.results) if depth == last else written
        nodes, stage = self.graph.nodes, Stage([self.fields[index] for index in written])
        stored = {index for index in self.fields if self._depths[index] < depth}
        uses = Counter(targets)
        for index in reversed(range(len(nodes))):
            if uses[index] and index not in stored and not isinstance(nodes[index], Shift):
                # What belongs to an outer loop gets a name, to leave this one.
                for operand in operands_of(nodes[index]):
                    uses[operand] += 1 + (self._loops[operand] != self._loops[index])

        names: list[str] = []
        built: dict[int, tuple[Expression, int]] = {}

        def text(index: int) -> str:
            printed = print_with_slopes([built[index][0]], [], "pack", names)
            assert not printed.declarations
            return printed.results[0]

        def name(index: int, word: str, value: str | None = None) -> None:
            line, loop = f"const pack {word} = {value};", self._loops[index]
            if value and loop:
                (stage.lines if loop == _POINTS else stage.steady).append(line)
            elif value:
                self.constants.setdefault(index, line)
            names.append(word)
            built[index] = Input(len(names) - 1), 1

        for index in sorted(+uses):
            node = nodes[index]
            if index in stored or isinstance(node, Input):
                stage.reads.append(self._read(index, None))
                name(index, stage.reads[-1].name)
            elif isinstance(node, Shift):
                stage.reads.append(self._read(node.operands[0], node.direction))
                name(index, stage.reads[-1].name)
            elif isinstance(node, Table):
                self.tables[f"TABLE_{index}"] = node.values
                name(index, f"t{index}", f"splat(TABLE_{index}[fibre])")
            elif isinstance(node, Inside):
                stage.borders += [node.direction] if node.direction not in stage.borders else []
                name(
                    index,
                    f"t{index}",
                    f"has_{side_name(node.direction)} ? " + " : ".join(map(text, node.operands)),
                )
            elif isinstance(node, Apply):
                arguments, sizes = zip(*(built[i] for i in node.operands), strict=True)
                built[index] = _call(node.function, arguments), 1 + sum(sizes)
                if uses[index] > 1 or sum(sizes) > _LONGEST:
                    name(index, f"t{index}", text(index))
            elif isinstance(node, Number | Entry):
                built[index] = node, 1
        stage.results = [text(index) for index in targets]
        return stage

    def _read(self, index: int, direction: Direction | None) -> Read:
        node = self.graph.nodes[index]
        source = f"u{node.index}" if isinstance(node, Input) else self.fields[index]
        if isinstance(direction, Across):
            table = self.permutations.setdefault(direction, f"TURN_{len(self.permutations)}")
            return Read(f"{source}_{table.lower()}", source, None, table)
        return Read(f"{source}_{side_name(direction) if direction else 'here'}", source, direction, None)


def listing(graph: Graph) -> list[str]:
    """The stages, for reading."""
    staged = Staged(graph)
    lines = list(staged.constants.values())
    for stage in staged.stages:
        results = zip(stage.writes or ["result"], stage.results, strict=True)
        lines += [*stage.steady, *stage.lines, *(f"{name} = {text}" for name, text in results)]
    return [line.removeprefix("const pack ").removesuffix(";") for line in lines]
