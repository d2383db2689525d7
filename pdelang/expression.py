"""Scalar expressions, frozen out of sympy so that the back ends never see it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

Function: TypeAlias = Literal[
    "add", "sub", "mul", "div", "pow", "min", "max",
    "neg", "sin", "cos", "tan", "exp", "log", "sqrt", "abs", "tanh", "atan", "sign",
    "inverse_root",  # 1/sqrt(x), which only code generation introduces
    "sinc",  # sin(x)/x, and 1 at 0
    "sinc_slope",  # the derivative of sinc
    "if_less",  # if_less(a, b, c, d) is c where a < b, and d elsewhere
]  # fmt: skip

# Whole powers up to this one are written as products.
LARGEST_UNROLLED_POWER = 8


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Entry:
    """One entry of a trainable parameter: `index` counts through the current channel's entries."""

    parameter: str
    index: int


@dataclass(frozen=True)
class Input:
    """A value that the primitive holding the expression supplies."""

    index: int


@dataclass(frozen=True)
class Call:
    function: Function
    arguments: tuple[Expression, ...]


Expression: TypeAlias = Number | Entry | Input | Call


def call(function: Function, *arguments: Expression) -> Call:
    return Call(function, arguments)


def walk(expression: Expression) -> Iterator[Expression]:
    """Every node, arguments before the calls that take them."""
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)
    yield expression


def entries(*expressions: Expression) -> tuple[Entry, ...]:
    """The parameter entries that the expressions read, each once, in a fixed order."""
    found = {node for expression in expressions for node in walk(expression) if isinstance(node, Entry)}
    return tuple(sorted(found, key=lambda entry: (entry.parameter, entry.index)))


def functions(*expressions: Expression) -> list[str]:
    """The names of the functions that the expressions call."""
    nodes = (node for expression in expressions for node in walk(expression))
    return sorted({node.function for node in nodes if isinstance(node, Call)})
