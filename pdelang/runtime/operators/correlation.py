"""Launches `convolve` in a semiring, or depthwise."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen.dialect import THREADS
from pdelang.codegen.semiring_plans import CorrelationPlan, plan_correlation
from pdelang.codegen.tiling import LANES, round_up
from pdelang.ir import Correlation
from pdelang.ir.algebra import LINEAR
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import CACHED_BYTES, Argument, Gradients, added, keeps_threads_busy
from pdelang.runtime.operators.semiring import SemiringOperator


class CorrelationOperator(SemiringOperator[Correlation]):
    """`max` and `min` keep their winners, and an `other` sum its result.

    `log` keeps its peaks, its normalisers, and whether a linear sum of exponentials failed to serve.
    """

    @cached_property
    def plan(self) -> CorrelationPlan:
        return plan_correlation(self.primitive)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, algebra = inputs[0], self.primitive.algebra
        outputs, channels, _, neighbours, taps = self.primitive.table_shape
        out = fresh(u, (u.shape[0], outputs, *u.shape[2:]))
        if any(needs) and algebra.selective:
            return [out, self.winners(out, channels * neighbours * taps)]
        kept = {"log": 2, "other": 1}.get(algebra.reduction, 0) if any(needs) else 0
        # Only the CPU reads the flag, but an exported graph expects the same results on every device.
        flag = [u.new_zeros((), dtype=torch.int32)] if kept and self.primitive.of_exponentials else []
        return [out, *(fresh(out) for _ in range(kept)), *flag]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        out, *kept = results = self.allocate(inputs, needs)
        self.correlate(inputs, out, kept)
        return results

    def correlate(self, inputs: Sequence[Tensor], out: Tensor, kept: Sequence[Tensor]) -> None:
        (u, table, *bias), algebra = inputs, self.primitive.algebra
        extra: Sequence[Argument] = (kept if algebra.selective else bias) or [None]
        if algebra.reduction == "log":
            extra = kept[:2] or [None, None]
        if self._is_chained(u):
            self._by_channels("chained_forward", self._channel_size(u, 1), u, table, out, *extra)
            return
        suspected = u.new_zeros((), dtype=torch.int32) if algebra.selective and not self.on_gpu else None
        padded = self._padded("pad_field", u, 1, suspected)
        self._by_blocks("correlation_forward", out, 0, padded, suspected, table, out, *extra)
        if algebra.reduction == "other" and kept:
            kept[0].copy_(out)

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        (u, table, *bias), algebra = inputs, self.primitive.algebra
        if algebra.selective:
            images, _, _, width = sizes = self._sizes(u)
            lines = grad.numel() // width
            span, units = self.lines(lines, width)
            if not self.on_gpu:
                units = images * (u.shape[1] if self.primitive.depthwise else 1)
                span = lines // max(units, 1)
            return self.scatter("correlation_scatter", units, (span, *sizes), grad, inputs, kept[0], needs)
        grad_bias = [grad.sum([0, *range(2, grad.dim())]) if needs[2] else None for _ in bias]
        if self._is_chained(u):
            grad_u = fresh(u) if needs[0] else None
            partials = table.new_zeros(len(u), *table.shape) if needs[1] else None
            first, second = self._channel_size(u, 2), self._channel_size(u, 1)
            self._by_channels("chained_backward", first + second, u, table, grad, grad_u, partials, first)
            return [grad_u, None if partials is None else added(partials), *grad_bias]
        grad = torch.mul(grad, kept[1], out=fresh(grad)) if algebra.reduction == "log" else grad
        padded = self._padded("pad_field", u, 1, None) if needs[1] or algebra != LINEAR else None
        levels = kept[0] if kept else None
        return [
            self._field_gradient(u, padded, table, grad, levels) if needs[0] else None,
            self._table_gradient(u, padded, table, grad, levels) if needs[1] else None,
            *grad_bias,
        ]

    def _is_chained(self, u: Tensor) -> bool:
        channels = u.shape[0] * u.shape[1]
        return (
            self.plan.chains
            and not self.on_gpu
            and u.nbytes <= CACHED_BYTES * channels
            and keeps_threads_busy(channels, torch.get_num_threads())
        )

    def _channel_size(self, u: Tensor, reaches: int) -> int:
        return self._padded_size(self.primitive.table_shape[2], self._grown(self._sizes(u), reaches))

    def _by_channels(self, kernel: str, room: int, u: Tensor, *arguments: Argument) -> None:
        images, *extents = self._sizes(u)
        self.launch_in_rooms(
            kernel, images * u.shape[1], torch.get_num_threads(), room, *extents, u, *arguments
        )

    def _field_gradient(
        self, u: Tensor, padded: Tensor | None, table: Tensor, grad: Tensor, levels: Tensor | None
    ) -> Tensor:
        margins = int(self.primitive.boundary in ("edge", "reflect"))
        grad = self._padded("pad_gradient", grad, margins + 1)
        levels = grad if levels is None else self._padded("pad_gradient", levels, margins + 1)
        grad_u = fresh(u)
        unfolded = fresh(u, (self._volumes(u), *self._grown(self._sizes(u), 1))) if margins else grad_u
        self._by_blocks("field_gradient", u, margins, padded, table, grad, levels, unfolded)
        if margins:
            _, depth, height, width = sizes = self._sizes(u)
            span, tasks = self.lines(self._volumes(u) * depth, height * width)
            self.launch("fold_margins", tasks, span, *sizes, unfolded, grad_u)
        return grad_u

    def _table_gradient(
        self, u: Tensor, padded: Tensor | None, table: Tensor, grad: Tensor, levels: Tensor | None
    ) -> Tensor:
        images, depth, height, width = sizes = self._sizes(u)
        outputs, channels, _, neighbours, _ = self.primitive.table_shape
        blocks = images * depth * -(-height // self.plan.rows)
        # A slice stays in the cache for all of its runs, unless its partial sums would outgrow the field.
        most = max((u.numel() + grad.numel()) // table.numel(), 1)
        cells = max(8 * THREADS if self.on_gpu else 1024, -(-blocks // most) * width)
        span, slices = self.lines(blocks, width, cells)
        partials = table.new_zeros(slices, *table.shape)
        tasks = slices * outputs * channels * neighbours * len(self.plan.runs)
        self.launch("table_gradient", tasks, span, *sizes, padded, table, grad, levels, partials)
        return added(partials)

    def _sizes(self, u: Tensor) -> tuple[int, ...]:
        """Images, depth, height and width."""
        dimensions = self.primitive.layout.dimensions
        return u.shape[0], *[1] * (3 - dimensions), *u.shape[-dimensions:]

    def _volumes(self, u: Tensor) -> int:
        return u.shape[0] * u.shape[1] * self.primitive.table_shape[2]

    def _grown(self, sizes: Sequence[int], reaches: int) -> list[int]:
        return [size + 2 * reaches * reach for size, reach in zip(sizes[1:], self.plan.reach, strict=True)]

    def _padded_size(self, volumes: int, extents: Sequence[int]) -> int:
        depth, height, width = extents
        return round_up((volumes * depth * height + self.plan.rows) * width, LANES) + LANES

    def _padded(self, kernel: str, u: Tensor, reaches: int, *flag: Tensor | None) -> Tensor:
        depth, height, width = extents = self._grown(self._sizes(u), reaches)
        padded = fresh(u, (self._padded_size(self._volumes(u), extents),))
        span, tasks = self.lines(self._volumes(u) * depth, height * width)
        self.launch(kernel, tasks, span, *self._sizes(u), u, padded, *flag)
        return padded

    def _by_blocks(self, kernel: str, result: Tensor, margins: int, *arguments: Argument) -> None:
        depth, height, width = self._grown(self._sizes(result), margins)
        span, tasks = self.lines(self._volumes(result) * depth * -(-height // self.plan.rows), width, THREADS)
        self.launch(kernel, tasks, span, *self._sizes(result), *arguments)
