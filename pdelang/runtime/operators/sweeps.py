"""A sweep's launches on fields of one shape, prepared once for all the steps of a call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.codegen.dialect import THREADS
from pdelang.codegen.sweeps import Sweep
from pdelang.codegen.tiling import LANES, round_up
from pdelang.runtime.backends import Module
from pdelang.runtime.operators.base import strided

# A band of the CPU has at least this many slabs for each that its halo repeats.
_SLABS_PER_HALO = 4


class Launcher:
    """An adjoint's calls add up their sums for the parameters in `partials`."""

    def __init__(self, sweep: Sweep, module: Module, like: Tensor, parameters: Sequence[Tensor]) -> None:
        images, channels = like.shape[:2]
        extents = like.shape[: -sweep.layout.dimensions - 1 : -1]
        fibres, self._module, self._kernels = sweep.layout.fibres or 1, module, [sweep.name]
        if sweep.dialect.target == "cpu":
            threads, slabs = torch.get_num_threads(), extents[-1] if len(extents) > 1 else 1
            most = max(slabs // (_SLABS_PER_HALO * (sweep.halo + 1)), 1)
            per_field = min(threads // math.gcd(threads, images * channels), most)
            self._threads = min(threads, images * channels * per_field)
            slab = math.prod(extents[1:-1]) * fibres * round_up(extents[0] + LANES, LANES)
            # Lanes past a row's end read this too, and stray subnormal numbers would slow them.
            self._scratch = like.new_zeros(
                self._threads * (sum(r.slabs for r in sweep.rings.values()) * slab + LANES)
            )
        elif sweep.block:
            useful = (width - 2 * sweep.halo for width in sweep.block)
            per_field = math.prod(-(-extent // width) for extent, width in zip(extents, useful, strict=True))
            self._threads, self._scratch = math.prod(sweep.block), like.new_empty(0)
        else:
            per_field = fibres * -(-math.prod(extents) // THREADS)
            self._threads, self._scratch = THREADS, like.new_empty(len(sweep.fields) * like.numel())
            self._kernels = [f"{sweep.name}_stage_{stage}" for stage in range(len(sweep.stages))]
        self._tasks = images * channels * per_field
        self.partials = like.new_zeros((channels, images * per_field, sweep.columns), dtype=torch.float64)
        rest = (
            *strided(parameters),
            images,
            channels,
            *(*extents, 1, 1)[:3],
            per_field,
            self._scratch,
            self.partials,
        )
        self._rest = [one.data_ptr() if isinstance(one, Tensor) else one or 0 for one in rest]

    def __call__(self, *fields: Tensor | None) -> None:
        """The inputs, and then the outputs."""
        arguments = [0 if field is None else field.data_ptr() for field in fields] + self._rest
        for kernel in self._kernels:
            self._module.launch(kernel, self._tasks, self._threads, arguments)
