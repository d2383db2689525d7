"""The samples of S2, described briefly. Nothing here builds a table, so that checking a spec stays quick."""

from __future__ import annotations

import functools
import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pdelang import ir


@dataclass(frozen=True)
class Packed:
    """An array that compares, hashes and prints by a digest of its content."""

    digest: str
    values: NDArray[Any] = field(compare=False, repr=False)

    @staticmethod
    def of(values: NDArray[Any]) -> Packed:
        values = np.array(values, order="C")
        values.flags.writeable = False
        content = hashlib.sha256(f"{values.dtype}{values.shape}".encode() + values.tobytes())
        return Packed(content.hexdigest()[:32], values)


@dataclass(frozen=True)
class Laplacian:
    """A heat-kernel graph has `neighbours` or a `threshold`. Its `width` is a chord of the unit sphere."""

    kind: Literal["cotan", "lumped", "fem", "hkg"] = "cotan"
    neighbours: int | None = None
    threshold: float | None = None
    width: float | None = None


@dataclass(frozen=True)
class Sphere:
    """HEALPix if there is an `nside`, equiangular if there is a `shape`, and else the caller's `vectors`.

    The first and last rows of an equiangular grid each repeat a pole. Tables count each pole once, and
    their rows are called vertices.
    """

    nside: int = 0
    nested: bool = True
    subset: Packed | None = None
    shape: tuple[int, int] | None = None
    vectors: Packed | None = None
    laplacian: Laplacian = Laplacian()

    def __str__(self) -> str:
        if self.shape:
            return f"an equiangular grid of {self.shape[0]} × {self.shape[1]}"
        if self.vectors:
            return f"the given points {self.vectors.digest[:8]}"
        part = f"the part {self.subset.digest[:8]} of " if self.subset else ""
        return f"{part}HEALPix at Nside {self.nside} in {'nested' if self.nested else 'ring'} order"

    @property
    def pixels(self) -> int:
        if given := self.vectors or self.subset:
            return len(given.values)
        return math.prod(self.shape) if self.shape else 12 * self.nside**2

    @property
    def copies(self) -> int:
        """How many pixels hold each pole."""
        return self.shape[1] if self.shape else 1

    @property
    def layout(self) -> ir.Layout:
        return ir.Layout(1, pixels=self.pixels, sampling=str(self))

    @property
    def samples(self) -> Sphere:
        """The same pixels, as the key of whatever does not depend on the Laplacian."""
        return replace(self, laplacian=Laplacian())

    @property
    def indices(self) -> NDArray[np.int64]:
        """The HEALPix number of each pixel."""
        return self.subset.values if self.subset else np.arange(self.pixels)

    @property
    def in_families(self) -> bool:
        """Whether pixels come in the order of their ancestors."""
        return self.nested and (not self.subset or bool((np.diff(self.indices) > 0).all()))

    def children(self) -> NDArray[np.int64]:
        """The positions `[parent, 4]` of the pixels in each pixel of `coarser(2)`."""
        return np.argsort(self.parents(2), kind="stable").reshape(-1, 4)

    def coarser(self, factor: int) -> Sphere:
        """The parents of HEALPix pixels, in ascending order. The graph's width grows with them."""
        width = self.laplacian.width and self.laplacian.width * factor
        subset = self.subset and Packed.of(np.unique(self.parents(factor)))
        return replace(
            self, nside=self.nside // factor, subset=subset, laplacian=replace(self.laplacian, width=width)
        )

    def parents(self, factor: int) -> NDArray[np.int64]:
        """The HEALPix number of each pixel's parent."""
        if self.nested:
            return self.indices // factor**2
        fine, coarse = healpix(self.nside, False), healpix(self.nside // factor, False)
        return np.asarray(coarse.nested_to_ring(fine.ring_to_nested(self.indices) // factor**2), np.int64)


@functools.cache
def healpix(nside: int, nested: bool) -> Any:
    from astropy_healpix import HEALPix

    return HEALPix(nside, "nested" if nested else "ring")
