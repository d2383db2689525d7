"""The trained linear group convolution, through torch's own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdelang import ir
from pdelang.nn.checks import checked_parameter
from pdelang.nn.kernel import CORRELATE, TrainedKernel
from pdelang.nn.margins import cropped, padded

# A block may read this many times the fibres that one of its outputs needs. Torch's convolution is so much
# slower with few output channels that it pays to multiply by some zeros, above all in the depthwise case.
_DENSE_EXCESS, _DEPTHWISE_EXCESS = 2.5, 8
# With this many output channels, one fibre alone fills the processor's vectors.
_WIDE = 16


class _Block(NamedTuple):
    """Consecutive output fibres, which one convolution computes from the input fibres `reads`."""

    fibres: tuple[int, ...]
    reads: tuple[int, ...]
    radii: tuple[int, ...]


class Convolve(TrainedKernel):
    # The blocks' reads end to end, and where each [fibre, neighbour] goes in its block's [fibre, read].
    reads: Tensor
    places: Tensor
    ties: Tensor
    along: Tensor

    def __init__(self, primitive: ir.Convolve) -> None:
        inputs, outputs = primitive.in_channels, primitive.out_channels
        blocks = _blocks(primitive)
        places = [
            [row * len(block.reads) + block.reads.index(source) for source in primitive.sources[fibre]]
            for block in blocks
            for row, fibre in enumerate(block.fibres)
        ]
        super().__init__(
            (*((inputs, 1) if outputs is None else (outputs, inputs)), *primitive.coefficients),
            primitive.bias,
            ties=primitive.ties,
            along=primitive.along,
            basis=primitive.basis,
            reads=np.concatenate([block.reads for block in blocks]),
            places=np.array(places),
        )
        self.primitive = primitive
        self._blocks = blocks

    def kernels(self) -> Tensor:
        """The kernel as sampled: `[out, in, fibre, neighbour, ...]`."""
        ties, along, basis = (one.to(self.weight.device) for one in (self.ties, self.along, self.basis))
        weight = self.weight.flatten(2).to(torch.promote_types(self.weight.dtype, basis.dtype))
        by_neighbour = torch.einsum("oijk,jfn->oifnk", weight[:, :, ties], along)
        return torch.einsum("oifnk,kf...->oifn...", by_neighbour, basis)

    def forward(self, u: Tensor) -> Tensor:
        checked_parameter("convolve.weight", self.weight, self.weight_shape, u)
        if self.bias is not None:
            checked_parameter("convolve.bias", self.bias, self.weight_shape[:1], u)
        layout, kernels = self.primitive.layout, self.kernels()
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
            parts.append(self._correlate(block, cropped(read, unused), cropped(kernel, unused)))
        out = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
        return out.reshape(*out.shape[:2], *layout.fibre_shape, *out.shape[3:])

    def _correlate(self, block: _Block, u: Tensor, kernel: Tensor) -> Tensor:
        """`u` is `[batch, in, read, ...]`, and `kernel` is `[out, in, fibre, neighbour, ...]`."""
        outputs, inputs, fibres, _, *extents = kernel.shape
        places = self.places.to(u.device).narrow(0, block.fibres[0], fibres).flatten()
        spread = kernel.new_zeros(outputs, inputs, fibres * len(block.reads), *extents)
        spread = torch.unflatten(spread.index_add(2, places, kernel.flatten(2, 3)), 2, (fibres, -1))
        out = CORRELATE[len(extents)](
            u.flatten(1, 2),
            spread.transpose(1, 2).reshape(outputs * fibres, -1, *extents),
            None if self.bias is None else self.bias.to(u.dtype).repeat_interleave(fibres),
            groups=outputs if self.primitive.out_channels is None else 1,
        )
        return torch.unflatten(out, 1, (outputs, fibres))

    def extra_repr(self) -> str:
        step = self.primitive
        outputs = step.out_channels or "depthwise"
        return f"{step.in_channels}, {outputs}, {step.coefficients}, bias={step.bias}"


def _blocks(primitive: ir.Convolve) -> tuple[_Block, ...]:
    """Fibres share a block while they read much the same fibres, and as far: windows grow with the scale."""
    outputs = primitive.out_channels
    excess = _DEPTHWISE_EXCESS if outputs is None else _DENSE_EXCESS if outputs < _WIDE else 1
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
