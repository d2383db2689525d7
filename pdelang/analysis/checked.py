"""What analysis hands to lowering. Steps that need no sampling are IR primitives already."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import sympy

from pdelang import ir
from pdelang.analysis.calculus import Formula
from pdelang.errors import Span
from pdelang.expression import Expression
from pdelang.geometry.grids import Grid, Window
from pdelang.geometry.spaces import Space
from pdelang.grammar import syntax
from pdelang.ir.algebra import Algebra
from pdelang.ir.sphere import SphereStep


@dataclass(frozen=True)
class Convection:
    """`velocity` is in the invariant frame."""

    velocity: tuple[sympy.Expr, ...]


@dataclass(frozen=True)
class Diffusion:
    """`metric` is the Gram matrix in the invariant frame."""

    metric: sympy.ImmutableMatrix
    window: Window
    nu: float
    jacobian: bool


@dataclass(frozen=True)
class Morphology:
    """Dilation, or erosion where the semiring is negated."""

    metric: sympy.ImmutableMatrix
    window: Window
    alpha: float
    semiring: ir.Semiring


Equation: TypeAlias = Convection | Diffusion | Morphology


@dataclass(frozen=True)
class Term:
    """`duration` is that of one round. `provisional` says that example values may have shaped the term."""

    node: syntax.Call
    formula: str
    equation: Equation
    duration: float
    provisional: bool


@dataclass(frozen=True)
class Evolution:
    origin: str
    grid: Grid
    boundary: ir.Boundary
    terms: tuple[Term, ...]
    time: float
    rounds: int

    @property
    def formula(self) -> str:
        return " ".join(term.formula for term in self.terms)


@dataclass(frozen=True)
class Flow:
    """A `du/dt` with expression terms, of `fields` fields. Without a `time`, the value of its one formula."""

    origin: str
    grid: Grid
    boundary: ir.Boundary
    fields: int
    parts: tuple[Evolution | Formula, ...]
    time: float | None = None
    rounds: int = 1
    rounds_given: bool = False

    @property
    def formula(self) -> str:
        return " ".join(f"+ {p.text}" if isinstance(p, Formula) else p.formula for p in self.parts)


@dataclass(frozen=True)
class Lifting:
    node: syntax.Call
    grid: Grid
    boundary: ir.Boundary
    in_channels: int
    out_channels: int
    size: int


@dataclass(frozen=True)
class Convolution:
    """Depthwise where `out_channels` is None."""

    node: syntax.Call
    grid: Grid
    boundary: ir.Boundary
    in_channels: int
    out_channels: int | None
    size: int
    bias: bool
    algebra: Algebra


Operation: TypeAlias = (
    Evolution | Flow | Lifting | Convolution | SphereStep
    | ir.Pointwise | ir.Project | ir.Mix | ir.Product | ir.BatchNorm | ir.CakeLift | ir.Pool | ir.Resample
)  # fmt: skip


@dataclass(frozen=True)
class Step:
    name: str
    node: syntax.Node
    operation: Operation
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class Caution:
    """Something that is legal, but unlikely to be meant."""

    message: str
    span: Span

    def __str__(self) -> str:
        return self.span.render(f"warning: {self.message}")


@dataclass(frozen=True)
class Invariant:
    """A vector field in the frame, or a metric in the coframe, under its name or its text."""

    kind: str
    label: str
    space: Space
    value: sympy.Expr


@dataclass(frozen=True)
class Layer:
    """`leaves` gives the meaning of each symbol in the terms, and `examples` the values that were made up.

    `grid` is the input's. It and `output` are the `declared` grid or its base.
    """

    name: str
    channels: int
    declared: Grid
    grid: Grid
    output: Grid
    parameters: tuple[ir.Parameter, ...]
    steps: tuple[Step, ...]
    leaves: dict[sympy.Symbol, Expression]
    examples: dict[str, str]
    proved: tuple[str, ...]
    cautions: tuple[Caution, ...]
    tensors: tuple[Invariant, ...]
