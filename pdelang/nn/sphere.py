"""The steps on S2, as modules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdelang.codegen.plans import parameters_of
from pdelang.errors import InputError
from pdelang.expression import entries
from pdelang.geometry import laplacians, meshes
from pdelang.ir import sphere as sphere_ir
from pdelang.nn.checks import checked_parameter
from pdelang.nn.graph import FiniteElements, Tables, laplacian_of, on_pixels, on_vertices
from pdelang.nn.sphere_terms import Diffusion, Morphology
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe
from pdelang.runtime.reference.expressions import evaluate
from pdelang.runtime.reference.graphs import chebyshev_terms, combine
from pdelang.runtime.reference.precision import float64_device


class OnSphere(nn.Module):
    def __init__(self, step: sphere_ir.SphereStep) -> None:
        super().__init__()
        self.origin, self.pixels, self.copies = step.origin, step.sphere.pixels, step.sphere.copies

    def checked(self, u: Tensor) -> Tensor:
        """A hook can bring any shape here."""
        if u.dim() != 3 or u.shape[2] != self.pixels:
            raise InputError(
                f"{self.origin}: expected [batch, channels, {self.pixels}], got {list(u.shape)}."
            )
        return u

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.origin})"


class Chebyshev(OnSphere):
    """`weight[o, i, k]` multiplies Tₖ(2 · laplacian / bound − 1) of input channel i."""

    def __init__(self, step: sphere_ir.Chebyshev) -> None:
        super().__init__(step)
        self.kernel, self.description = step.kernel, describe(step.kernel)
        self.weight_shape = (step.out_channels, step.in_channels, step.degree + 1)
        self.weight = nn.Parameter(torch.empty(self.weight_shape))
        self.laplacian = laplacian_of(step.sphere, step.origin)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight_shape[1:]))
        nn.init.uniform_(self.weight, -bound, bound)

    def forward(self, u: Tensor) -> Tensor:
        weight = checked_parameter("chebyshev.weight", self.weight, self.weight_shape, u)
        u = on_vertices(self.checked(u), self.copies)
        if isinstance(self.laplacian, FiniteElements):
            out = combine(weight, chebyshev_terms(self.laplacian.shifted, u, self.weight_shape[2] - 1))
        else:
            out = dispatch.run(self.kernel, self.description, [u, weight, *self.laplacian.tables.like(u)])
        return on_pixels(out, self.copies)


class Evolve(OnSphere):
    def __init__(self, step: sphere_ir.SphereEvolve) -> None:
        super().__init__(step)
        self.rounds, self.names = step.rounds, tuple(parameters_of(step.entries))
        # A fixed diffusion needs no metric at run time.
        self.metrics = tuple(
            term.squared if entries(term.squared) or isinstance(term, sphere_ir.SphereMorphology) else None
            for term in step.terms
        )
        for number, term in enumerate(step.terms, 1):
            is_diffusion = isinstance(term, sphere_ir.SphereDiffusion)
            self.add_module(f"term_{number}", (Diffusion if is_diffusion else Morphology)(term, step.sphere))  # type: ignore[arg-type]

    def forward(self, u: Tensor, *parameters: Tensor) -> Tensor:
        like = torch.empty(1, dtype=torch.float64, device=float64_device(u.device))
        named = {name: one.to(like.device) for name, one in zip(self.names, parameters, strict=True)}
        terms: list[Any] = list(self.children())
        prepared = [
            term.prepare(None if metric is None else evaluate(metric, named, (), like).reshape(-1), u)
            for term, metric in zip(terms, self.metrics, strict=True)
        ]
        u = on_vertices(self.checked(u), self.copies)
        for _ in range(self.rounds):
            for term, values in zip(terms, prepared, strict=True):
                u = term(u, values)
        return on_pixels(u, self.copies)


class Pool(OnSphere):
    """Goes up one level at a time."""

    def __init__(self, step: sphere_ir.SpherePool) -> None:
        super().__init__(step)
        self.kernel, self.description = step.kernel, describe(step.kernel)
        levels = (step.sphere.coarser(2**level) for level in range(1, step.factor.bit_length() - 1))
        self.levels = Tables(*(sphere.children().astype(np.int32) for sphere in (step.sphere, *levels)))

    def forward(self, u: Tensor) -> Tensor:
        for children in self.levels.like(self.checked(u)):
            u = dispatch.run(self.kernel, self.description, [u, children])
        return u


class Project(OnSphere):
    def __init__(self, step: sphere_ir.SphereProject) -> None:
        super().__init__(step)
        self.reduction, vertex = step.reduction, meshes.vertex_of_pixel(step.sphere)
        if self.reduction in ("sum", "mean"):
            areas = (laplacians.areas(step.sphere) / np.bincount(vertex))[vertex]
            areas = areas / areas.sum() if self.reduction == "mean" else areas
            self.even = float(areas[0]) if (areas == areas[0]).all() else None
            self.areas = Tables(areas)

    def forward(self, u: Tensor) -> Tensor:
        if self.reduction in ("max", "min"):
            # Unlike amax, these give a tie's gradient to the lowest index.
            return (torch.max if self.reduction == "max" else torch.min)(self.checked(u), 2).values
        if self.even is None:
            return (self.checked(u) * self.areas.like(u)[0]).sum(2)
        return self.checked(u).sum(2) * self.even


def sphere_module(step: sphere_ir.SphereStep) -> OnSphere:
    match step:
        case sphere_ir.Chebyshev():
            return Chebyshev(step)
        case sphere_ir.SphereEvolve():
            return Evolve(step)
        case sphere_ir.SpherePool():
            return Pool(step)
    return Project(step)
