"""The trained group convolution, on generated kernels."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdelang import ir
from pdelang.ir.algebra import LINEAR
from pdelang.nn.checks import checked_parameter
from pdelang.nn.kernel import TrainedKernel
from pdelang.nn.semirings import initialise_fairly, within_domain
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe
from pdelang.runtime.reference.semirings import summed

# Interpolation multiplies most coefficients by 0, which an infinite one would turn into NaN.
_LARGEST_WEIGHT = 1e30


class Correlate(TrainedKernel):
    """Runs on generated kernels, which read only the taps that are present."""

    ties: Tensor
    along: Tensor
    # The basis at each fibre's taps, `[coefficient, fibre, tap]`, and where those lie in the sampled kernel.
    tap_basis: Tensor
    tap_places: Tensor

    def __init__(self, primitive: ir.Convolve, **arrays: NDArray[np.int64]) -> None:
        assert primitive.correlation is not None
        inputs, outputs, basis = primitive.in_channels, primitive.out_channels, primitive.basis
        self.primitive = primitive
        self.correlation, self.algebra = primitive.correlation, primitive.correlation.algebra
        places = _places(primitive, self.correlation)
        super().__init__(
            (*((inputs, 1) if outputs is None else (outputs, inputs)), *primitive.coefficients),
            primitive.bias,
            ties=primitive.ties,
            along=primitive.along,
            basis=basis,
            tap_basis=np.take_along_axis(basis.reshape(*basis.shape[:2], -1), places[None], 2),
            tap_places=places.ravel(),
            **arrays,
        )
        self.description, self._table_shape = describe(self.correlation), self.correlation.table_shape
        self._fibres_alike = bool((primitive.along == primitive.along[:, :1]).all())
        basis = basis.reshape(len(basis), -1)
        self._is_sampled = primitive.along.size == 1 and np.array_equal(basis, np.eye(len(basis)))

    def kernels(self, weight: Tensor | None = None) -> Tensor:
        """The kernel as sampled: `[out, in, fibre, neighbour, ...]`."""
        weight = self.weight.to(self.basis.dtype) if weight is None else weight
        return self._sample(weight, self.basis)

    def _sample(self, weight: Tensor, basis: Tensor) -> Tensor:
        ties, along, basis = (one.to(weight.device) for one in (self.ties, self.along, basis))
        weight = weight.flatten(2)
        # Only a mirror makes two places share a coefficient.
        untied = (
            weight[:, :, ties] if weight.shape[2] < ties.numel() else torch.unflatten(weight, 2, ties.shape)
        )
        if self._fibres_alike:
            sampled = (along[:, 0].T @ untied) @ basis.flatten(1)
            return torch.unflatten(sampled, 3, basis.shape[1:]).transpose(2, 3)
        return torch.einsum("oifnk,kf...->oifn...", torch.einsum("oijk,jfn->oifnk", untied, along), basis)

    def _checked(self, u: Tensor) -> tuple[Tensor, Tensor | None]:
        weight = checked_parameter("convolve.weight", self.weight, self.weight_shape, u)
        if self.bias is None:
            return weight, None
        return weight, checked_parameter("convolve.bias", self.bias, self.weight_shape[:1], u)

    def reset_parameters(self) -> None:
        if self.algebra == LINEAR:
            return super().reset_parameters()
        step = self.primitive
        spatial = step.basis[:, 0].reshape(len(step.basis), -1)
        centre = step.ties[step.along[:, 0, 0].argmax(), spatial[:, spatial.shape[1] // 2].argmax()]
        return initialise_fairly(self.algebra, self.weight, self.bias, int(centre))

    def forward(self, u: Tensor) -> Tensor:
        (weight, bias), algebra = self._checked(u), self.algebra
        linear = algebra.name == LINEAR.name
        if self._is_sampled:
            table = weight.flatten(2).index_select(2, self.tap_places.to(u.device)).view(self._table_shape)
        else:
            weight = weight if linear else weight.clamp(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
            with torch.autocast("cuda" if u.is_cuda else "cpu", enabled=False):
                table = self._sample(weight, self.tap_basis).narrow(3, 0, self._table_shape[3])
        if linear:
            return dispatch.run(
                self.correlation, self.description, [u, table, *([] if bias is None else [bias])]
            )
        out = dispatch.run(
            self.correlation, self.description, [within_domain(algebra, one) for one in (u, table)]
        )
        if bias is None:
            return out
        bias = within_domain(algebra, bias).reshape(-1, *[1] * (u.dim() - 2))
        if algebra.selective:
            return torch.where((bias < out if algebra.descending else bias > out) | bias.isnan(), bias, out)
        return summed(algebra, torch.stack([out, bias.expand_as(out)]), 0)

    def extra_repr(self) -> str:
        step = self.primitive
        outputs, semiring = step.out_channels or "depthwise", self.algebra.name
        return f"{step.in_channels}, {outputs}, {step.coefficients}, bias={step.bias}, {semiring=!s}"


def _places(primitive: ir.Convolve, correlation: ir.Correlation) -> NDArray[np.int64]:
    """`[fibre, tap]`. Padding points at the centre, and no kernel reads it."""
    fibres, _, taps = correlation.table_shape[2:]
    extents = (*[1] * (5 - primitive.basis.ndim), *primitive.basis.shape[2:])
    offsets = np.zeros((fibres, taps, 3), dtype=np.int64)
    for fibre in range(fibres):
        own = list(correlation.offsets(fibre))
        offsets[fibre, : len(own)] = own
    places = np.ravel_multi_index(tuple(np.moveaxis(offsets + np.array(extents) // 2, -1, 0)), extents)
    return np.asarray(places, dtype=np.int64)
