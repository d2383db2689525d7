"""The trained group convolution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdelang import ir
from pdelang.ir.algebra import LINEAR
from pdelang.nn.checks import checked_parameter
from pdelang.nn.kernel import TrainedKernel
from pdelang.nn.margins import cropped, padded
from pdelang.nn.semirings import initialise_fairly, within_domain
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe
from pdelang.runtime.reference.semirings import summed
from pdelang.runtime.reference.spatial import CORRELATE

# A block may read this many times the fibres that one of its outputs needs. Torch's convolution is so much
# slower with few output channels that it pays to multiply by some zeros.
_EXCESS = 2.5
# With this many output channels, one fibre alone fills the processor's vectors.
_WIDE = 16
# Interpolation multiplies most coefficients by 0, which an infinite one would turn into NaN.
_LARGEST_WEIGHT = 1e30


class _Block(NamedTuple):
    """Consecutive output fibres, which one convolution computes from the input fibres `reads`."""

    fibres: tuple[int, ...]
    reads: tuple[int, ...]
    radii: tuple[int, ...]


class _Sampled(TrainedKernel):
    ties: Tensor
    along: Tensor

    def __init__(self, primitive: ir.Convolve, **arrays: NDArray[np.float64] | NDArray[np.int64]) -> None:
        inputs, outputs = primitive.in_channels, primitive.out_channels
        self.primitive = primitive
        super().__init__(
            (*((inputs, 1) if outputs is None else (outputs, inputs)), *primitive.coefficients),
            primitive.bias,
            ties=primitive.ties,
            along=primitive.along,
            basis=primitive.basis,
            **arrays,
        )
        self._fibres_alike = bool((primitive.along == primitive.along[:, :1]).all())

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

    def extra_repr(self) -> str:
        step = self.primitive
        outputs = step.out_channels or "depthwise"
        return f"{step.in_channels}, {outputs}, {step.coefficients}, bias={step.bias}"


class Correlate(_Sampled):
    """Depthwise, or in a semiring: on generated kernels, which read only the taps that are present."""

    # The basis at each fibre's taps, `[coefficient, fibre, tap]`, and where those lie in the sampled kernel.
    tap_basis: Tensor
    places: Tensor

    def __init__(self, primitive: ir.Convolve) -> None:
        assert primitive.correlation is not None
        self.correlation, self.algebra = primitive.correlation, primitive.correlation.algebra
        places, basis = _places(primitive, self.correlation), primitive.basis
        tap_basis = np.take_along_axis(basis.reshape(*basis.shape[:2], -1), places[None], 2)
        super().__init__(primitive, tap_basis=tap_basis, places=places.ravel())
        self.description, self._table_shape = describe(self.correlation), self.correlation.table_shape
        basis = basis.reshape(len(basis), -1)
        self._is_sampled = primitive.along.size == 1 and np.array_equal(basis, np.eye(len(basis)))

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
            table = weight.flatten(2).index_select(2, self.places.to(u.device)).view(self._table_shape)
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
        return f"{super().extra_repr()}, semiring={self.algebra.name}"


class Convolve(_Sampled):
    """Dense and linear: through torch's own convolution."""

    # The blocks' reads end to end, and where each [fibre, neighbour] goes in its block's [fibre, read].
    reads: Tensor
    places: Tensor

    def __init__(self, primitive: ir.Convolve) -> None:
        blocks = _blocks(primitive)
        places = [
            [row * len(block.reads) + block.reads.index(source) for source in primitive.sources[fibre]]
            for block in blocks
            for row, fibre in enumerate(block.fibres)
        ]
        super().__init__(
            primitive, reads=np.concatenate([block.reads for block in blocks]), places=np.array(places)
        )
        self._blocks = blocks

    def forward(self, u: Tensor) -> Tensor:
        weight, bias = self._checked(u)
        layout, kernels = self.primitive.layout, self.kernels(weight)
        radii = [extent // 2 for extent in kernels.shape[4:]]
        u = u.reshape(*u.shape[:2], layout.fibres or 1, *u.shape[-layout.dimensions :])
        u = padded(u, radii, self.primitive.boundary)
        counts = [len(block.reads) for block in self._blocks]
        all_reads = (
            [u] if counts == [u.shape[2]] else u.index_select(2, self.reads.to(u.device)).split(counts, 2)
        )
        all_kernels = kernels.split([len(block.fibres) for block in self._blocks], 2)
        parts = []
        for block, read, kernel in zip(self._blocks, all_reads, all_kernels, strict=True):
            unused = [whole - needed for whole, needed in zip(radii, block.radii, strict=True)]
            parts.append(self._correlate(block, cropped(read, unused), cropped(kernel, unused), bias))
        out = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
        return out.reshape(*out.shape[:2], *layout.fibre_shape, *out.shape[3:])

    def _correlate(self, block: _Block, u: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """`u` is `[batch, in, read, ...]`, and `kernel` is `[out, in, fibre, neighbour, ...]`."""
        outputs, inputs, fibres, _, *extents = kernel.shape
        places = self.places.to(u.device).narrow(0, block.fibres[0], fibres).flatten()
        spread = kernel.new_zeros(outputs, inputs, fibres * len(block.reads), *extents)
        spread = torch.unflatten(spread.index_add(2, places, kernel.flatten(2, 3)), 2, (fibres, -1))
        out = CORRELATE[len(extents)](
            u.flatten(1, 2),
            spread.transpose(1, 2).reshape(outputs * fibres, -1, *extents),
            None if bias is None else bias.repeat_interleave(fibres),
        )
        return torch.unflatten(out, 1, (outputs, fibres))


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


def _blocks(primitive: ir.Convolve) -> tuple[_Block, ...]:
    """Fibres share a block while they read much the same fibres, and as far: windows grow with the scale."""
    excess = _EXCESS if (primitive.out_channels or 0) < _WIDE else 1
    supports = (primitive.basis != 0).any(axis=0)
    blocks: list[_Block] = []
    for fibre, (sources, support) in enumerate(zip(primitive.sources, supports, strict=True)):
        offsets = np.argwhere(support) - np.array(support.shape) // 2
        radii = tuple(int(radius) for radius in np.abs(offsets).max(axis=0, initial=0))
        if blocks and max(blocks[-1].radii) == max(radii):
            last = blocks[-1]
            reads = tuple(sorted({*last.reads, *sources}))
            if len(reads) <= excess * len(sources):
                blocks[-1] = _Block((*last.fibres, fibre), reads, tuple(map(max, last.radii, radii)))
                continue
        blocks.append(_Block((fibre,), tuple(sorted(set(sources))), radii))
    return tuple(blocks)
