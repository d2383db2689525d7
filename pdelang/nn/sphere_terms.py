"""Diffusion, dilation and erosion on the sphere's vertices. Each takes w² for every channel, in float64."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pdelang.expression import entries
from pdelang.geometry import laplacians, meshes, spectra
from pdelang.geometry.grids import SLACK
from pdelang.geometry.sphere import Sphere
from pdelang.ir.sphere import SphereDiffusion, SphereMorphology
from pdelang.nn.graph import Tables, laplacian_of
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe

_TINY, _HUGE = 1e-300, 1e300
# Diffusion for this long leaves no trace of anything but the mean.
_LONGEST = 100.0


class Diffusion(nn.Module):
    def __init__(self, term: SphereDiffusion, sphere: Sphere) -> None:
        super().__init__()
        self.term, self.trained = term, bool(entries(term.squared))
        self.laplacian = laplacian_of(sphere, term.origin)
        bound, longest = laplacians.bound(sphere), min(term.duration / term.least**term.nu, _LONGEST)
        self.degree = spectra.degree(term.nu, bound, longest / 2.0 ** np.arange(16 if self.trained else 1))
        signs = (-1.0) ** np.arange(1, self.degree + 1)
        self.spectrum = Tables(spectra.powers(term.nu, bound, 2 * self.degree + 8), signs, precise=True)
        if not self.trained:
            with torch.device("cpu"):
                squared = torch.tensor([term.least], dtype=torch.float64)
                self.fixed = Tables(self._coefficients(squared).numpy())

    def prepare(self, squared: Tensor | None, u: Tensor) -> Tensor:
        """The coefficients of the series."""
        return self.fixed.like(u)[0] if squared is None else self._coefficients(squared).to(u)

    def forward(self, u: Tensor, coefficients: Tensor) -> Tensor:
        return self.laplacian.series(u, coefficients)

    def _coefficients(self, squared: Tensor) -> Tensor:
        powers, signs = self.spectrum.like(squared)
        times = self.term.duration * squared.clamp(self.term.least, _HUGE) ** -self.term.nu
        factors = (times.clamp(max=_LONGEST)[:, None] * -powers).exp()
        series = torch.fft.hfft(factors)[:, 1 : self.degree + 1] / (len(powers) - 1)
        # Zeros end a channel's series early. A trained weight's slope needs a longer one than its value.
        tails = series.detach().abs().flip(1).cumsum(1).flip(1)
        series = torch.where(tails < spectra.TOLERANCE / 100, 0, series)
        # The first coefficient is the one that keeps constants.
        return torch.cat([1 - (series * signs).sum(1, keepdim=True), series], 1)


class Morphology(nn.Module):
    def __init__(self, term: SphereMorphology, sphere: Sphere) -> None:
        super().__init__()
        self.term, self.kernel = term, term.kernel
        self.description = describe(self.kernel)
        self.radius = min(term.window / 2 * laplacians.spacing(sphere), math.pi)
        power = 1 if self.kernel.cost == "flat" else term.beta
        self.tables = Tables(*_window(sphere.samples, self.radius, power, self.kernel.cost == "steep"))
        if term.mu is not None:
            # Adding this to the field weighs each tap by its area.
            areas = laplacians.areas(sphere)
            self.offsets = Tables(np.log(areas / areas.max()) / self.kernel.algebra.mu)

    def prepare(self, squared: Tensor, u: Tensor) -> Tensor:
        """The scale of the cost (t / β) · (w · distance / t)^β."""
        term = self.term
        reach = squared.clamp(_TINY, _HUGE).log() / 2 + math.log(self.radius / term.duration)
        if self.kernel.cost == "flat":
            scale = (1 + SLACK) * (-reach).clamp(max=1).exp()
        else:
            scale = term.beta * reach + math.log(term.duration / term.beta)
            scale = scale.clamp(max=700).exp() if self.kernel.cost == "product" else scale
        return scale.to(u).expand(u.shape[1])

    def forward(self, u: Tensor, scale: Tensor) -> Tensor:
        if self.term.mu is None:
            return self._run(u, scale)
        (offsets,) = self.offsets.like(u)
        return self._run(u + offsets, scale) - self._run(offsets.expand(1, u.shape[1], -1), scale)

    def _run(self, u: Tensor, scale: Tensor) -> Tensor:
        return dispatch.run(self.kernel, self.description, [u, scale, *self.tables.like(u)])


@functools.lru_cache(maxsize=8)
def _window(sphere: Sphere, radius: float, power: float, logarithmic: bool) -> tuple[NDArray[Any], ...]:
    """A table of (distance / radius)^power, or of its logarithm."""
    table = meshes.window(sphere, radius)
    shares = table["angles"]
    shares /= radius
    if logarithmic:
        np.multiply(np.log(shares, out=shares), power, out=shares)
    else:
        np.maximum(np.power(shares, power, out=shares), np.finfo(np.float32).tiny, out=shares)
    return table["starts"], table["columns"], shares
