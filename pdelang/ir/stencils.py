"""The named terms of a PDE, as stencils over a semiring."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pdelang.expression import Entry, Expression, entries
from pdelang.ir.fields import Boundary, Layout


@dataclass(frozen=True)
class Semiring:
    """How a stencil combines its taps.

    `linear` is Σ weight · u, `maxplus` is max(u − cost), and `log` is log Σ exp(mu (u − cost)) / mu.
    `negated` applies the stencil to −u and negates the result, which turns dilation into erosion.
    """

    kind: Literal["linear", "maxplus", "log"]
    mu: float = 1.0
    negated: bool = False


@dataclass(frozen=True)
class Tap:
    """Output fibre f reads fibre `sources[f][neighbour]` at `offset`, in the tensor's axis order."""

    neighbour: int
    offset: tuple[int, ...]


@dataclass(frozen=True)
class Radial:
    """Weights or costs that are a function of each tap's squared distance under a metric.

    Tap j of output fibre f has the pose `poses[f][j]`, or is absent where that is −1. Pose k lies at
    the squared distance Σₘ `coefficients[m]` · `monomials[k][m]`, which is `Input(0)` of `profile`.
    Taps that no value of the metric can tell apart share a pose. Tap 0 is the centre.
    Linear and logarithmic stencils normalise each row, so that constants map to themselves.
    Before that, a linear stencil multiplies each weight by `measure[f][j]`, if there is one.
    """

    coefficients: tuple[Expression, ...]
    monomials: tuple[tuple[float, ...], ...]
    poses: tuple[tuple[int, ...], ...]
    profile: Expression
    measure: tuple[tuple[float, ...], ...] | None = None

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(*self.coefficients)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (*self.coefficients, self.profile)


@dataclass(frozen=True)
class Interpolation:
    """Multilinear weights at a displacement that depends on the parameters.

    `displacement` is in samples, along each fibre axis and then each spatial axis. For output fibre f,
    `Input(i)` is `frames[f][i]`. `periodic` says of each fibre axis whether it wraps or is clamped, and is
    empty where the fibres stay in place and have no displacement. The taps are shifted at run time by the
    nearest whole displacement, and are all of {−1, 0, 1} on each axis, in lexicographic order: the third
    gives the two-sided derivative at a whole shift. The stencil's `sources` only count the neighbours.
    """

    displacement: tuple[Expression, ...]
    frames: tuple[tuple[float, ...], ...]
    periodic: tuple[bool, ...]

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(*self.displacement)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return self.displacement


@dataclass(frozen=True)
class Stencil:
    """out[f, x] = ⊕ over taps j of weight[channel, f, j] ⊙ u[sources[f][j.neighbour], x + j.offset].

    The taps are in the order of their neighbours. A layout without fibres has the sources `((0,),)`.
    `term` is the term as the spec has it, such as `dilation(G, alpha = 1.3)`.
    """

    term: str
    semiring: Semiring
    boundary: Boundary
    sources: tuple[tuple[int, ...], ...]
    taps: tuple[Tap, ...]
    weights: Radial | Interpolation


@dataclass(frozen=True)
class Evolve:
    """Apply the stencils in order, `rounds` times. `origin` is the spec's file name, line and text."""

    origin: str
    layout: Layout
    stencils: tuple[Stencil, ...]
    rounds: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(*(entry for stencil in self.stencils for entry in stencil.weights.entries))
