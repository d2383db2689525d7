"""How a group element moves a sampled field."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdelang import ir
from pdelang.nn.symmetries import Matrix, fibre_sources

_NODES = (-1, 0, 1, 2)


@dataclass(frozen=True, eq=False)
class Samples:
    """A field's samples, centred on the origin. `extents` and `spacing` are in the tensor's axis order."""

    space: ir.Space
    extents: tuple[int, ...]
    spacing: NDArray[np.float64]

    @property
    def radius(self) -> float:
        """Of the largest ball inside the image."""
        return float(min(self.spacing * self.extents)) / 2

    def positions(self) -> NDArray[np.float64]:
        """`[*extents, n]`, in the order x, y, z."""
        indices = np.moveaxis(np.indices(self.extents), 0, -1)
        positions: NDArray[np.float64] = (indices - self._centre()) * self.spacing
        return positions[..., ::-1]

    def origins(self, g: Matrix, shift: NDArray[np.float64]) -> NDArray[np.float64]:
        """The positions that p ↦ g p + shift takes to the samples."""
        return (self.positions() - shift) @ np.linalg.inv(g).T

    def permuted(self, u: Tensor, g: Matrix) -> Tensor:
        """The field under a symmetry of its grid. No value changes, but a quarter turn swaps two extents."""
        by_axis, first = g[::-1, ::-1], u.dim() - len(g)
        u = self._turned_fibres(u, g).permute(*range(first), *(first + np.abs(by_axis).argmax(1)).tolist())
        return u.flip((first + np.flatnonzero(by_axis.sum(1) < 0)).tolist()).contiguous()

    def moved(self, u: Tensor, g: Matrix, shift: NDArray[np.float64]) -> Tensor:
        """The field under p ↦ g p + shift, by cubic interpolation. Beyond the image it continues its edge."""
        indices = self.origins(g, shift)[..., ::-1] / self.spacing + self._centre()
        indices = indices.reshape(-1, len(g)).T
        below = np.floor(indices).astype(np.int64)
        weights = [
            math.prod((indices - below - other) / (node - other) for other in _NODES if other != node)
            for node in _NODES
        ]
        source = self._turned_fibres(u, g).flatten(-len(g))
        out = torch.zeros_like(source)
        for taps in itertools.product(range(len(_NODES)), repeat=len(g)):
            nodes = tuple(below[axis] + _NODES[tap] for axis, tap in enumerate(taps))
            index = torch.as_tensor(np.ravel_multi_index(nodes, self.extents, "clip"), device=u.device)
            weight = np.prod([np.asarray(weights[tap])[axis] for axis, tap in enumerate(taps)], 0)
            out.addcmul_(source[..., index], u.new_tensor(weight))
        return out.reshape(u.shape)

    def fibres_in_range(self, g: Matrix) -> NDArray[np.bool_]:
        """The fibres at which a moved field is known, in the fibres' shape."""
        known = fibre_sources(g, self.space)[1] | (self.space.elements is None)
        return known.reshape(self.space.layout.fibre_shape)

    def _centre(self) -> NDArray[np.float64]:
        return (np.array(self.extents, dtype=np.float64) - 1) / 2

    def _turned_fibres(self, u: Tensor, g: Matrix) -> Tensor:
        sources, exact = fibre_sources(g, self.space)
        flat = u.reshape(*u.shape[:2], len(sources), -1)
        if self.space.points is None or exact.all():
            return flat[:, :, sources.tolist()].reshape(u.shape)
        return (u.new_tensor(_direction_weights(self.space.points, g)) @ flat).reshape(u.shape)


def _direction_weights(points: NDArray[np.float64], g: Matrix) -> NDArray[np.float64]:
    """Interpolates at g⁻¹ · points, with Gaussians as wide as the gap between neighbouring points."""

    def squared_distances(wanted: NDArray[np.float64]) -> NDArray[np.float64]:
        squared: NDArray[np.float64] = ((wanted[:, None] - points) ** 2).sum(-1)
        return squared

    known, wanted = squared_distances(points), squared_distances(points @ np.linalg.inv(g).T)
    variance = np.median(np.where(known > 0, known, 4).min(1))
    weights = np.exp(-wanted / (2 * variance)) @ np.linalg.pinv(np.exp(-known / (2 * variance)), 1e-8)
    normalised: NDArray[np.float64] = weights / weights.sum(1, keepdims=True)
    return normalised
