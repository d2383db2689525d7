"""The dense linear group convolution, as calls of torch's own."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pdelang import ir
from pdelang.codegen.tiling import round_up
from pdelang.nn.correlate import Correlate
from pdelang.nn.margins import cropped, padded
from pdelang.runtime import cpu, dispatch
from pdelang.runtime.reference.spatial import CORRELATE

# A block may read this many times the fibres that one of its outputs needs. Torch's convolution is so much
# slower with few output channels that it pays to multiply by some zeros.
_EXCESS = 2.5
# With this many output channels, one fibre alone fills the processor's vectors.
_WIDE = 16
# Past so many calls, or so many products for each that counts, the generated kernels are the quicker.
_MOST_CALLS, _MOST_WASTE = 8, 1.75


class _Block(NamedTuple):
    """Consecutive output fibres, which one convolution computes from the input fibres `reads`."""

    fibres: tuple[int, ...]
    reads: tuple[int, ...]
    radii: tuple[int, ...]


class Convolve(Correlate):
    """Dense and linear: through torch's own convolution, except where that is slow on the CPU."""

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
        self._has_compiler = cpu.find_compiler() is not None
        self._slow_in_torch = primitive.layout.dimensions > 1 and (
            len(blocks) > _MOST_CALLS or _waste(self.correlation, blocks) > _MOST_WASTE
        )

    def forward(self, u: Tensor) -> Tensor:
        slow = self._slow_in_torch or u.dtype == torch.float64
        if slow and self._has_compiler and dispatch.takes_cpu_kernels(u):
            return super().forward(u)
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


def _waste(correlation: ir.Correlation, blocks: tuple[_Block, ...]) -> float:
    """Torch multiplies by zeros, and fills whole vectors of output channels."""
    outputs = correlation.table_shape[0]
    made = sum(
        round_up(outputs * len(fibres), _WIDE) * len(reads) * math.prod(2 * radius + 1 for radius in radii)
        for fibres, reads, radii in blocks
    )
    taps = (len(row) * len(list(correlation.offsets(f))) for f, row in enumerate(correlation.sources))
    return made / (outputs * sum(taps))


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
