"""The primitives that every layer is lowered to.

A field is a tensor `[batch, channel, (fibres...,) (z,) (y,) x]`. Nothing here depends on the batch, the
image size or the values of parameters, so none of those can cause a compilation.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang.algebra import Algebra
from pdelang.expression import Entry, Expression, entries
from pdelang.graph import Graph
from pdelang.sphere_ir import SphereStep

Boundary: TypeAlias = Literal["edge", "zero", "periodic", "reflect"]

# An axis and a shift are each at most this long, so that an index fits in 32 bits.
LARGEST_EXTENT = 1 << 29
# A parameter of a displacement is clamped to this, so that no product of its terms overflows.
LARGEST_SPEED = 1e100
# A displacement this close to a whole number of samples counts as whole.
WHOLE_SHIFT_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Layout:
    """The axes of a field after its channels. A fibre axis is a plural noun and a length.

    The one axis of S2 has a fixed number of `pixels`, which `sampling` places.
    """

    dimensions: int
    fibre_axes: tuple[tuple[str, int], ...] = ()
    pixels: int | None = None
    sampling: str = ""

    @property
    def fibre_shape(self) -> tuple[int, ...]:
        return tuple(length for _, length in self.fibre_axes)

    @property
    def fibres(self) -> int | None:
        """How many fibres there are over all those axes, through which a fibre's number counts."""
        return math.prod(self.fibre_shape) if self.fibre_axes else None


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


@dataclass(frozen=True)
class Pointwise:
    """An expression of `fields` fields of one shape, where `Input(i)` is the i-th."""

    origin: str
    fields: int
    expression: Expression

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(self.expression)


@dataclass(frozen=True)
class Explicit:
    """Replace `Input(0)` by the graph's result, `steps` times. `term` is the spec's text for it."""

    term: str
    graph: Graph
    steps: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.graph.entries


@dataclass(frozen=True)
class Fit:
    """A gauge frame: the results of `frame`, on field number `field` after `steps` steps of `smoothing`."""

    field: int
    smoothing: Graph
    steps: int
    frame: Graph


@dataclass(frozen=True)
class Flow:
    """Apply the parts in order, `rounds` times, to the first of `fields` fields of one shape.

    The graphs' inputs are the fields, and then the results of `fits`, which pass no gradient.
    """

    origin: str
    layout: Layout
    periodic: bool
    fields: int
    fits: tuple[Fit, ...]
    parts: tuple[Explicit | Evolve, ...]
    rounds: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        readers = (*self.parts, *(fit.frame for fit in self.fits))
        return entries(*(entry for reader in readers for entry in reader.entries))


@dataclass(frozen=True)
class Project:
    """Reduce over the fibres. A sum or a mean multiplies fibre f by `measure[f]`, if there is one."""

    origin: str
    layout: Layout
    reduction: Literal["max", "min", "sum", "mean"]
    measure: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Mix:
    """A trained linear combination of channels."""

    origin: str
    in_channels: int
    out_channels: int
    bias: bool


@dataclass(frozen=True)
class Product:
    """`mix` in a semiring: out[o] = ⊕ over i of weight[o, i] ⊙ u[i]. A bias is one more channel of both.

    With `features_last` a field is `[rows, channels]`.
    """

    origin: str
    algebra: Algebra
    in_channels: int
    out_channels: int
    bias: bool
    features_last: bool

    @property
    def terms(self) -> int:
        return self.in_channels + self.bias


@dataclass(frozen=True)
class Correlation:
    """out[o, f, x] = ⊕ over i, n, j of table[o, i, f, n, j] ⊙ u[i, sources[f][n], x + offset j of fibre f].

    It is depthwise where `out_channels` is None: the table then has one i, which stands for channel o.
    A run (z, y, x, length) is that many offsets, rising along y. Rows of `sources` and `runs` are ragged.
    """

    origin: str
    algebra: Algebra
    layout: Layout
    boundary: Boundary
    in_channels: int
    out_channels: int | None
    bias: bool
    sources: tuple[tuple[int, ...], ...]
    runs: tuple[tuple[tuple[int, int, int, int], ...], ...]

    @property
    def depthwise(self) -> bool:
        return self.out_channels is None

    @cached_property
    def table_shape(self) -> tuple[int, ...]:
        channels = (self.out_channels, self.in_channels) if self.out_channels else (self.in_channels, 1)
        taps = max(sum(run[3] for run in own) for own in self.runs)
        return *channels, len(self.runs), max(map(len, self.sources)), taps

    def offsets(self, fibre: int) -> Iterator[tuple[int, ...]]:
        return ((z, y + step, x) for z, y, x, length in self.runs[fibre] for step in range(length))


@dataclass(frozen=True)
class BatchNorm:
    channels: int
    layout: Layout


@dataclass(frozen=True)
class Bank:
    """Correlate a padded field with kernels `[out_channels, kernels, in_channels, *extents]`.

    The result has one fibre for each kernel and then, if `reflected`, one for each kernel's point
    reflection. Every kernel is zero outside the samples of `support`.
    """

    origin: str
    in_channels: int
    out_channels: int
    kernels: int
    reflected: bool
    extents: tuple[int, ...]
    support: tuple[int, ...]


@dataclass(frozen=True)
class Rescale:
    """Pool by `factor`, or interpolate. The second input is empty, and its later axes are the new size."""

    origin: str
    dimensions: int
    method: Literal["max", "min", "mean", "linear"]
    factor: int = 0


@dataclass(frozen=True, eq=False)
class Lift:
    """Bank a field on the base space with a trained kernel, once for each fibre of `layout`.

    The weight has the shape `[out_channels, in_channels, *coefficients]`. `basis[k, f]` is the kernel
    that its k-th coefficient gives at fibre f, sampled on a grid of odd extents.
    """

    in_channels: int
    out_channels: int
    layout: Layout
    boundary: Boundary
    coefficients: tuple[int, ...]
    basis: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Convolve:
    """A group correlation with a trained kernel. It is depthwise where `out_channels` is None.

    The weight has the shape `[out_channels, in_channels, *coefficients]`, or `[in_channels, 1, ...]`.
    Output fibre f reads fibre `sources[f][n]` with the kernel Σ c[j, k] · `along[j, f, n]` · `basis[k, f]`,
    sampled on a grid of odd extents, where c[j, k] is coefficient number `ties[j, k]`. `along` includes
    the measure, and is 0 at absent taps. A dense linear one goes to torch, and any other has a `correlation`.
    """

    in_channels: int
    out_channels: int | None
    bias: bool
    layout: Layout
    boundary: Boundary
    coefficients: tuple[int, ...]
    sources: tuple[tuple[int, ...], ...]
    ties: NDArray[np.int64]
    along: NDArray[np.float64]
    basis: NDArray[np.float64]
    correlation: Correlation | None = None


@dataclass(frozen=True)
class CakeLift:
    """The fixed orientation score of an image, on `orientations` angles around the full circle."""

    orientations: int
    boundary: Boundary


@dataclass(frozen=True)
class Pool:
    """Coarsen each spatial axis by `factor`, with windows placed symmetrically about its centre."""

    layout: Layout
    reduction: Literal["max", "min", "mean"]
    factor: int


@dataclass(frozen=True)
class Resample:
    """Centre-aligned interpolation of the spatial axes. With neither `size` nor `factor`, a call gives it."""

    layout: Layout
    size: tuple[int, ...] | None
    factor: float | None


Primitive: TypeAlias = (
    Evolve | Flow | Pointwise | Project | Mix | BatchNorm | Lift | Convolve | CakeLift | Pool | Resample
    | Product | SphereStep
)  # fmt: skip


@dataclass(frozen=True)
class Step:
    """`output = primitive(*inputs)` over named fields. `name` is unique: `mix`, `mix_2` and so on."""

    name: str
    primitive: Primitive
    inputs: tuple[str, ...] = ("u",)
    output: str = "u"


@dataclass(frozen=True)
class Parameter:
    """A trainable declaration, `[channels, ...]`. A channel's i-th entry is drawn from `ranges[i]`."""

    name: str
    shape: tuple[int, ...]
    ranges: tuple[tuple[float, float], ...]


@dataclass(frozen=True, eq=False)
class Space:
    """A sampled space and its group's action. Vectors and matrices are in the order x, y, z.

    The group is the translations, extended by the exponentials of `generators`, `[count, n, n]`, and by a
    mirror if `mirrored`. A linear map g of the group takes the sample (x, f) to the position g x, and to
    the fibre whose `elements` entry, `[fibres, n, n]`, is g · elements[f], or whose `points` entry,
    `[fibres, n]`, is g · points[f]. Orientations have `points`, a principal space has `elements`, and Rⁿ
    has neither. `spacing` is in the tensor's axis order.
    """

    name: str
    group: str
    layout: Layout
    spacing: tuple[float, ...]
    generators: NDArray[np.float64]
    mirrored: bool
    elements: NDArray[np.float64] | None = None
    points: NDArray[np.float64] | None = None


@dataclass(frozen=True)
class Program:
    """A layer with its arguments given. Its input and its result are both the field `u`.

    `space` is the one that the layer declares, where `input` and `output` may be its base.
    """

    name: str
    channels: int
    space: Space
    input: Space
    output: Space
    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]

    @property
    def layout(self) -> Layout:
        return self.input.layout
