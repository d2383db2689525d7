"""The steps on S2, whose fields are `[batch, channel, pixel]`, and the kernels that they are made of.

A kernel's tables are too large for its description, so they are among its inputs. A table is in CSR form:
`starts` and `columns` in int32, and an entry for each column. Its pattern is symmetric, with no diagonal.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from pdelang.expression import Entry, Expression, entries
from pdelang.ir import algebra

if TYPE_CHECKING:
    from pdelang.geometry.sphere import Sphere

# Up to this power, a distance's share of a cost stays within the range of float32.
_LARGEST_FACTORED_POWER = 8


@dataclass(frozen=True)
class GraphFilter:
    """out[o] = Σ weight[o, i, k] · Tₖ(X) u[i], where Tₖ is Chebyshev's polynomial.

    (X u)ₚ = Σ entry · (uₚ − u[column]) − uₚ, and mass · X is symmetric.
    The inputs are `u, weight, starts, columns, entries, mass`.
    """

    origin: str
    in_channels: int
    out_channels: int
    degree: int


@dataclass(frozen=True)
class GraphSeries:
    """out[c] = Σ coefficients[c, k] · Tₖ(X) u[c]. After the first, a coefficient of 0 ends its series.

    The inputs are `u, coefficients, starts, columns, entries, mass`.
    """

    origin: str


@dataclass(frozen=True)
class GraphEnvelope:
    """out[p] = u[p] ⊕ the sum over row p of u[column] − cost, or of u[column] + cost if `negated`.

    ⊕ is the maximum, or the logarithmic sum if there is a `mu`; `negated` mirrors either. A `product` cost
    is scale[c] · entry, a `steep` one exp(scale[c] + entry), and a `flat` one is 0 up to entry = scale[c]
    and infinite beyond. The inputs are `u, scale, starts, columns, entries`.
    """

    origin: str
    cost: Literal["product", "steep", "flat"]
    mu: float | None
    negated: bool

    @property
    def algebra(self) -> algebra.Algebra:
        if self.mu is None:
            return algebra.MINPLUS if self.negated else algebra.MAXPLUS
        return algebra.logarithmic(-self.mu if self.negated else self.mu)


@dataclass(frozen=True)
class GraphPool:
    """Reduces the four children of each pixel. The inputs are `u, children`, the latter `[parent, 4]`.

    `consecutive` says that the table counts up from 0.
    """

    origin: str
    reduction: Literal["max", "min", "mean"]
    consecutive: bool


GraphKernel: TypeAlias = GraphFilter | GraphSeries | GraphEnvelope | GraphPool


@dataclass(frozen=True)
class Chebyshev:
    origin: str
    sphere: Sphere
    in_channels: int
    out_channels: int
    degree: int

    @property
    def kernel(self) -> GraphFilter | GraphSeries:
        if self.sphere.laplacian.kind == "fem":
            return GraphSeries(self.origin)
        return GraphFilter(self.origin, self.in_channels, self.out_channels, self.degree)


@dataclass(frozen=True)
class SphereDiffusion:
    """exp(−duration · (L / w²)^nu). `squared` is w², which is raised to `least` if it trains to below it."""

    origin: str
    duration: float
    squared: Expression
    nu: float
    least: float

    @property
    def kernel(self) -> GraphSeries:
        return GraphSeries(self.origin)


@dataclass(frozen=True)
class SphereMorphology:
    """`squared` is w², and `window` a diameter in mean pixel spacings."""

    origin: str
    duration: float
    squared: Expression
    alpha: float
    window: int
    mu: float | None
    negated: bool

    @property
    def beta(self) -> float:
        return self.alpha / (self.alpha - 1)

    @property
    def kernel(self) -> GraphEnvelope:
        if self.alpha == 1:
            return GraphEnvelope(self.origin, "flat", self.mu, self.negated)
        factored = self.beta <= _LARGEST_FACTORED_POWER
        return GraphEnvelope(self.origin, "product" if factored else "steep", self.mu, self.negated)


@dataclass(frozen=True)
class SphereEvolve:
    """Apply the terms in order, `rounds` times."""

    origin: str
    sphere: Sphere
    terms: tuple[SphereDiffusion | SphereMorphology, ...]
    rounds: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        return entries(*(term.squared for term in self.terms))


@dataclass(frozen=True)
class SpherePool:
    """Go up the HEALPix hierarchy until Nside is divided by `factor`, a power of 2."""

    origin: str
    sphere: Sphere
    reduction: Literal["max", "min", "mean"]
    factor: int

    @property
    def kernel(self) -> GraphPool:
        return GraphPool(self.origin, self.reduction, self.sphere.in_families)


@dataclass(frozen=True)
class SphereProject:
    """Reduce the pixels, to `[batch, channel]`. A sum is the integral, and a mean divides by the area."""

    origin: str
    sphere: Sphere
    reduction: Literal["max", "min", "sum", "mean"]


SphereStep: TypeAlias = Chebyshev | SphereEvolve | SpherePool | SphereProject


def kernels_of(name: str, step: SphereStep) -> dict[str, GraphKernel]:
    """The generated kernels of the step called `name`, each by a name of its own."""
    if isinstance(step, SphereEvolve):
        return {f"{name}.{number}": term.kernel for number, term in enumerate(step.terms, 1)}
    return {} if isinstance(step, SphereProject) else {name: step.kernel}
