"""Expressions over whole fields, as a list of nodes that name their operands by position.

Finite differences share so much that a tree would be exponentially larger.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from pdelang.expression import Entry, Function, Input, Number, entries


@dataclass(frozen=True)
class Along:
    """One sample forwards or backwards on a spatial axis, where x is axis 0."""

    axis: int
    step: int

    @property
    def opposite(self) -> Along:
        return Along(self.axis, -self.step)


@dataclass(frozen=True)
class Across:
    """From fibre f to fibre `sources[f]`. That is a permutation, so its adjoint gathers too."""

    sources: tuple[int, ...]

    @property
    def opposite(self) -> Across:
        return Across(tuple(sorted(range(len(self.sources)), key=self.sources.__getitem__)))


Direction: TypeAlias = Along | Across


@dataclass(frozen=True)
class Table:
    """A number for each fibre."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class Operator:
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Apply(Operator):
    function: Function


@dataclass(frozen=True)
class Shift(Operator):
    """The operand at a neighbour. Past the border the index wraps in a periodic flow, and else is clamped."""

    direction: Direction


@dataclass(frozen=True)
class Inside(Operator):
    """The first operand where the neighbour lies inside the image, and the second elsewhere."""

    direction: Along


Node: TypeAlias = Number | Entry | Input | Table | Operator


@dataclass(frozen=True)
class Graph:
    """Each node comes after its operands."""

    nodes: tuple[Node, ...]
    results: tuple[int, ...]

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(*(node for node in self.nodes if isinstance(node, Entry)))


def operands_of(node: Node) -> tuple[int, ...]:
    return node.operands if isinstance(node, Operator) else ()
