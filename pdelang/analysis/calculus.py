"""The nodes of a continuous expression, which lowering replaces by finite differences.

Every component is in the invariant frame, and every operand is an invariant scalar field.
"""

from __future__ import annotations

from dataclasses import dataclass

from pdelang.grammar import syntax
from pdelang.ir.graph import Node, Operator


@dataclass(frozen=True)
class Gauge:
    """A frame fitted to input number `field`, after the heat equation has run for these times."""

    field: int
    spatial: float
    angular: float


@dataclass(frozen=True)
class Cometric:
    """A metric's inverse, which is 0 in forbidden directions. Its entries and `coherence` are nodes."""

    entries: tuple[tuple[int, ...], ...]
    gauge: Gauge | None = None
    coherence: int | None = None


@dataclass(frozen=True)
class Jet(Operator):
    """The operand's derivative, of these orders in the frame's directions. Those of the fibre act first."""

    orders: tuple[int, ...]


@dataclass(frozen=True)
class Inner(Operator):
    """The inner product of two operands' gradients."""

    cometric: Cometric


@dataclass(frozen=True)
class Divergence(Operator):
    """div(factor / divisor · grad field), of the operands field, factor and divisor."""

    cometric: Cometric


@dataclass(frozen=True)
class Transport(Operator):
    """The divergence of the vector field whose components are the operands."""


@dataclass(frozen=True)
class Formula:
    """The expression `nodes[result]`, in which `Input(i)` is the step's i-th field."""

    place: syntax.Node
    text: str
    nodes: tuple[Node, ...]
    result: int
    provisional: bool
