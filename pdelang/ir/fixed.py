"""The steps without weights of their own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pdelang.expression import Entry, Expression, entries
from pdelang.ir.fields import Boundary, Layout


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
class Project:
    """Reduce over the fibres. A sum or a mean multiplies fibre f by `measure[f]`, if there is one."""

    origin: str
    layout: Layout
    reduction: Literal["max", "min", "sum", "mean"]
    measure: tuple[float, ...] | None = None


@dataclass(frozen=True)
class CakeLift:
    """The fixed orientation score of an image, on `orientations` angles around the full circle."""

    orientations: int
    boundary: Boundary


@dataclass(frozen=True)
class Rescale:
    """Pool by `factor`, or interpolate. The second input is empty, and its later axes are the new size."""

    origin: str
    dimensions: int
    method: Literal["max", "min", "mean", "linear"]
    factor: int = 0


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
