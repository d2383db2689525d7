"""The sphere's tables as buffers, and polynomials of its Laplacian."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pdelang.geometry import laplacians, spectra
from pdelang.geometry.sphere import Sphere
from pdelang.ir.sphere import GraphSeries
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe
from pdelang.runtime.reference.graphs import add_series, chebyshev_terms
from pdelang.runtime.reference.precision import float64_device


class Tables(nn.Module):
    """Arrays as buffers that stay out of `state_dict`. They follow the dtype, unless `precise`."""

    def __init__(self, *arrays: NDArray[Any], precise: bool = False) -> None:
        super().__init__()
        self._precise = precise
        # Not buffers: the source from which those are made, in int32 or float64. Layers share its memory.
        self._sources = [torch.from_numpy(array) for array in arrays]
        self._fill(torch.empty(0))

    def like(self, u: Tensor) -> list[Tensor]:
        """The tables for a field. As elsewhere, a step without parameters takes any dtype and device."""
        tables = []
        for index, source in enumerate(self._sources):
            table, dtype = getattr(self, f"table_{index}"), self._dtype(source, u)
            tables.append(
                table if (table.dtype, table.device) == (dtype, u.device) else source.to(u.device, dtype)
            )
        return tables

    def _dtype(self, source: Tensor, like: Tensor) -> torch.dtype:
        follows = source.is_floating_point() and not self._precise
        return torch.promote_types(like.dtype, torch.float32) if follows else source.dtype

    def _fill(self, like: Tensor) -> None:
        self.register_buffer("_kind", like, persistent=False)
        for index, source in enumerate(self._sources):
            table = source.to(
                float64_device(like.device) if self._precise else like.device, self._dtype(source, like)
            )
            self.register_buffer(f"table_{index}", table, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Made afresh, or .double() would keep float32's rounding and to_empty() nothing at all.
        self._fill(fn(self.get_buffer("_kind")))
        return self


def graph_tables(graph: laplacians.Graph, bound: float) -> Tables:
    """Those of X = 2 · graph / bound − 1."""
    entries = np.repeat(2 / (bound * graph.mass), np.diff(graph.starts))
    entries *= graph.weights
    return Tables(graph.starts, graph.columns, entries, graph.mass / graph.mass.mean())


class Laplacian(nn.Module):
    """X = 2 · laplacian / bound − 1, on the sphere's vertices."""

    def __init__(self, sphere: Sphere, origin: str) -> None:
        super().__init__()
        self.kernel = GraphSeries(origin)
        self.description = describe(self.kernel)
        self.tables = graph_tables(laplacians.graph(sphere), laplacians.bound(sphere))

    def series(self, u: Tensor, coefficients: Tensor) -> Tensor:
        """Σ coefficients[channel, k] · Tₖ(X) u."""
        return self._run(u, coefficients, self.tables)

    def _run(self, u: Tensor, coefficients: Tensor, tables: Tables) -> Tensor:
        by_channel = coefficients.expand(u.shape[1], -1)
        return dispatch.run(self.kernel, self.description, [u, by_channel, *tables.like(u)])


class FiniteElements(Laplacian):
    """Its `tables` have the lumped mass. The solve that corrects for that is a short series of its own."""

    def __init__(self, sphere: Sphere, origin: str) -> None:
        super().__init__(sphere, origin)
        bound = 1 - laplacians.LEAST_MASS_SHARE
        self.overlaps = graph_tables(laplacians.overlaps(sphere), bound)
        inverses = (
            spectra.inverse_series(bound, float(np.finfo(kind).eps)) for kind in (np.float32, np.float64)
        )
        self.constants = Tables(np.ones(2), *inverses)

    def shifted(self, u: Tensor) -> Tensor:
        """X u."""
        ones, single, double = self.constants.like(u)
        lumped = self._run(u, ones, self.tables)
        return self._run(lumped, single if u.dtype == torch.float32 else double, self.overlaps) - u

    def series(self, u: Tensor, coefficients: Tensor) -> Tensor:
        return add_series(coefficients, chebyshev_terms(self.shifted, u, coefficients.shape[1] - 1))


def laplacian_of(sphere: Sphere, origin: str) -> Laplacian:
    return (FiniteElements if sphere.laplacian.kind == "fem" else Laplacian)(sphere, origin)


def on_vertices(u: Tensor, copies: int) -> Tensor:
    """Replaces the copies of each pole by their mean."""
    if copies == 1:
        return u
    north, rings, south = u.split([copies, u.shape[-1] - 2 * copies, copies], -1)
    return torch.cat([north.mean(-1, keepdim=True), rings, south.mean(-1, keepdim=True)], -1)


def on_pixels(u: Tensor, copies: int) -> Tensor:
    if copies == 1:
        return u
    north, rings, south = u.split([1, u.shape[-1] - 2, 1], -1)
    return torch.cat([north.expand(-1, -1, copies), rings, south.expand(-1, -1, copies)], -1)
