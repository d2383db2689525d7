"""The axes of a field, and the space that they sample."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
