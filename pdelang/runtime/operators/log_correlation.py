"""Launches `convolve` in `log(mu)` on the CPU: as a linear one of exponentials, if that loses nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.ir import Correlation
from pdelang.runtime.backends import Engine
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Gradients
from pdelang.runtime.operators.correlation import CorrelationOperator


def correlation_operator(primitive: Correlation, engine: Engine, dtype: torch.dtype) -> CorrelationOperator:
    shifts = engine.target == "cpu" and primitive.of_exponentials
    return (ShiftedCorrelationOperator if shifts else CorrelationOperator)(primitive, engine, dtype)


class ShiftedCorrelationOperator(CorrelationOperator):
    """Unless the exact kernel has to serve, the linear sums take the place of the kept peaks."""

    def __init__(self, primitive: Correlation, engine: Engine, dtype: torch.dtype) -> None:
        super().__init__(primitive, engine, dtype)
        assert primitive.of_exponentials
        self.linear = CorrelationOperator(primitive.of_exponentials, engine, dtype)

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        out, *kept = results = self.allocate(inputs, needs)
        exact = kept[2] if kept else out.new_zeros((), dtype=torch.int32)
        factors, peaks = self._factors(inputs)
        sums = kept[0] if kept else out
        self.linear.correlate(factors, sums, [])
        self._by_lines("unshift", peaks, sums, out, kept[1] if kept else None, exact)
        if exact.item():
            self.correlate(inputs, out, kept)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        if kept[2].item():
            return super().backward(grad, inputs, kept, needs)
        factors, _ = self._factors(inputs)
        linear = self.linear.backward(torch.mul(grad, kept[1], out=fresh(grad)), factors, (), needs)
        found = [one if one is None else one.mul_(by) for one, by in zip(linear, factors, strict=True)]
        if all(one is None or _is_in_range(one) for one in found):
            return found
        out, *kept = self.allocate(inputs, needs)
        self.correlate(inputs, out, kept)
        return super().backward(grad, inputs, kept, needs)

    def _factors(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The exponentials of the field and of the table, and the peak of each image's each output."""
        u, table = inputs
        peak = torch.amin if self.primitive.algebra.descending else torch.amax
        peaks = [peak(u.flatten(2), 2), peak(table.flatten(1), 1)]
        if not self.primitive.depthwise:
            peaks[0] = peak(peaks[0], 1, keepdim=True)
        factors = [fresh(u), fresh(table)]
        for arrays in zip(peaks, inputs, factors, strict=True):
            self._by_lines("shift", *arrays)
        return factors, peaks[0] + peaks[1]

    def _by_lines(self, kernel: str, peaks: Tensor, array: Tensor, *arguments: Argument) -> None:
        points = array.numel() // max(peaks.numel(), 1)
        size, tasks = self.chunks(peaks.numel(), points)
        self.launch(kernel, tasks, points, size, peaks, array, *arguments)


def _is_in_range(gradient: Tensor) -> bool:
    """Divided by a sum, a huge gradient overflows and a tiny one loses its digits."""
    ends = [abs(float(end)) for end in gradient.aminmax()] if gradient.numel() else [1.0]
    return all(map(math.isfinite, ends)) and max(ends) >= torch.finfo(gradient.dtype).tiny * 2**46
