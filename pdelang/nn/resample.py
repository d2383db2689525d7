"""Centre-aligned interpolation to another size."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.codegen.spatial import rescaling
from pdelang.errors import InputError
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe

# One extent for each spatial axis, or one for all.
Size: TypeAlias = int | Sequence[int]
_LARGEST_DENOMINATOR = 1 << 24


class Resample(nn.Module):
    def __init__(self, primitive: ir.Resample) -> None:
        super().__init__()
        self.primitive = primitive
        self._kernel = rescaling(primitive)
        # Whole numbers keep a compiled graph's sizes symbolic.
        self._ratio = (
            Fraction(primitive.factor or 1).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        )
        self._description = describe(self._kernel)

    def forward(self, u: Tensor, size: Size | None = None) -> Tensor:
        dimensions = self.primitive.layout.dimensions
        extents = u.shape[-dimensions:]
        size = _checked_size(self._own_size(extents) if size is None else size, dimensions)
        return dispatch.run(self._kernel, self._description, (u, u.new_empty(0, *size)))

    def _own_size(self, extents: Sequence[int]) -> Sequence[int]:
        if self.primitive.size is not None:
            return self.primitive.size
        if self.primitive.factor is None:
            raise InputError(
                "This resample() has no size or factor, so it expected a call such as "
                f"layer(x, size={list(extents)}), and got no size."
            )
        above, below = self._ratio
        return [max(1, (2 * above * extent + below) // (2 * below)) for extent in extents]

    def extra_repr(self) -> str:
        step = self.primitive
        return f"size={list(step.size)}" if step.size else f"factor={step.factor}" if step.factor else ""


def sized_by_call(program: ir.Program, size: Size | None) -> list[str]:
    """The steps that a call's `size` goes to: the last resample, and any that has no size of its own."""
    if size is None:
        return []
    steps = [(step.name, step.primitive) for step in program.steps if isinstance(step.primitive, ir.Resample)]
    if not steps:
        raise InputError(f"{program.name} has no resample step, so it expected no size, got {size!r}.")
    return [name for name, step in steps[:-1] if step.size is None and step.factor is None] + [steps[-1][0]]


def _checked_size(size: Size, dimensions: int) -> list[int]:
    extents = size if isinstance(size, Sequence) else [size] * dimensions
    if len(extents) == dimensions and all(_is_extent(extent) for extent in extents):
        return [extent if isinstance(extent, int | torch.SymInt) else int(extent) for extent in extents]
    raise InputError(
        f"resample expected a size of {dimensions} whole number(s) from 1 to {ir.LARGEST_EXTENT}, "
        f"one for each spatial axis, got {size!r}."
    )


def _is_extent(extent: int) -> bool:
    is_whole = isinstance(extent, numbers.Integral | torch.SymInt) and not isinstance(extent, bool)
    return is_whole and extent >= 1 and (torch.compiler.is_compiling() or extent <= ir.LARGEST_EXTENT)
