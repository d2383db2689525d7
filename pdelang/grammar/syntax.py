"""The syntax tree. Nodes compare by identity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from pdelang.errors import Span


@dataclass(frozen=True, eq=False)
class Node:
    """`text` is the node's source on one line, without comments."""

    span: Span
    text: str


@dataclass(frozen=True, eq=False)
class Number(Node):
    pass


@dataclass(frozen=True, eq=False)
class Name(Node):
    pass


@dataclass(frozen=True, eq=False)
class Items(Node):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Operation(Node):
    """`operator` is one of add, sub, mul, div, pow and neg."""

    operator: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Argument:
    keyword: Name | None
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: Name
    arguments: tuple[Argument, ...]


Expression: TypeAlias = Number | Name | Items | Operation | Call


@dataclass(frozen=True, eq=False)
class Setting(Node):
    keyword: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Declaration(Node):
    """A const, vector or metric."""

    keyword: str
    name: Name
    value: Expression


@dataclass(frozen=True, eq=False)
class Param(Node):
    name: Name
    initial: Expression | None


@dataclass(frozen=True, eq=False)
class Evolution(Node):
    value: Expression


@dataclass(frozen=True, eq=False)
class Assignment(Node):
    """`u = value`, or `let name = value` where `declares` is set."""

    name: Name
    value: Expression
    declares: bool


Statement: TypeAlias = Setting | Declaration | Param | Evolution | Assignment | Call


@dataclass(frozen=True, eq=False)
class Parameter:
    name: Name
    default: Expression | None


@dataclass(frozen=True, eq=False)
class Layer:
    name: Name
    parameters: tuple[Parameter, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Definition:
    """`name(parameters) = value`: a term, or one line of a semiring."""

    name: Name
    parameters: tuple[Parameter, ...]
    value: Expression


@dataclass(frozen=True, eq=False)
class Semiring:
    name: Name
    laws: tuple[Definition, ...]


Item: TypeAlias = Layer | Definition | Semiring | Statement


def children(node: Expression) -> tuple[Expression, ...]:
    match node:
        case Items():
            return node.items
        case Operation():
            return node.operands
        case Call():
            return tuple(argument.value for argument in node.arguments)
    return ()


def walk(node: Expression) -> Iterator[Expression]:
    """Every node of an expression, in the order of the text."""
    yield node
    for child in children(node):
        yield from walk(child)
