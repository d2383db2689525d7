"""Launches the sphere's kernels that treat each channel by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from pdelang.codegen.dialect import THREADS
from pdelang.codegen.graphs import graph_span
from pdelang.codegen.tiling import round_up
from pdelang.ir.sphere import GraphEnvelope, GraphKernel, GraphPool, GraphSeries
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Gradients, Operator

Kernel = TypeVar("Kernel", bound=GraphKernel)


class GraphOperator(Operator[Kernel]):
    """A signal is one channel of one image. A group is `span` signals that read a table together."""

    @cached_property
    def span(self) -> int:
        return graph_span(self.dialect)

    def tasks(self, u: Tensor) -> tuple[int, int]:
        """The groups, and the tasks in each."""
        return -(-u.shape[0] * u.shape[1] // self.span), -(-u.shape[2] // THREADS) if self.on_gpu else 1

    def planes(self, u: Tensor, count: int) -> tuple[Tensor, int]:
        """Room for `count` copies of a group on each CPU thread, and the number of threads."""
        workers = min(torch.get_num_threads(), self.tasks(u)[0])
        return fresh(u, (workers, count, round_up(u.shape[2], self.span), self.span)), workers

    def by_channel(self, sums: Tensor, u: Tensor) -> Tensor:
        """Adds up `[group, span, ...]` over the images."""
        by_signal = sums.flatten(0, 1)[: u.shape[0] * u.shape[1]]
        return by_signal.reshape(*u.shape[:2], *sums.shape[2:]).sum(0).to(u.dtype).contiguous()


class SeriesOperator(GraphOperator[GraphSeries]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        return [fresh(inputs[0])]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, coefficients, *table, _ = inputs
        run = self._on_gpu if self.on_gpu else self._on_cpu
        return [run(u, coefficients, table, None, None)[0]]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        u, coefficients, *table, mass = inputs
        run = self._on_gpu if self.on_gpu else self._on_cpu
        return [*run(grad, coefficients, table, mass, u if needs[1] else None), None, None, None, None]

    def _on_cpu(
        self,
        field: Tensor,
        coefficients: Tensor,
        table: list[Tensor],
        mass: Tensor | None,
        other: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """With `mass`, the adjoint. With `other`, also that field's inner product with each term."""
        (images, channels, pixels), length = field.shape, coefficients.shape[1]
        groups, out = self.tasks(field)[0], fresh(field)
        products = (
            None if other is None else field.new_zeros((groups, length, self.span), dtype=torch.float64)
        )
        planes, workers = self.planes(field, 3 if other is None else 4)
        self.launch(
            "series", groups, pixels, images * channels, channels, length, *table, mass, coefficients, field,
            out, other, products, planes, workers=workers,
        )  # fmt: skip
        return out, None if products is None else self.by_channel(products.mT, field)

    def _on_gpu(
        self,
        field: Tensor,
        coefficients: Tensor,
        table: list[Tensor],
        mass: Tensor | None,
        other: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        (images, channels, pixels), length = field.shape, coefficients.shape[1]
        groups, blocks = self.tasks(field)
        if mass is not None:
            field, other = field / mass, None if other is None else other * mass
        out, terms = field * coefficients[:, :1], (fresh(field), fresh(field))
        rows = 0 if other is None else length
        products = field.new_zeros((rows, groups, blocks, self.span), dtype=torch.float64)
        previous, current = None, field
        for k in range(1, length):
            self.launch(
                "series_term", groups * blocks, pixels, images * channels, *table, current, previous,
                terms[k % 2], channels, length, coefficients.data_ptr() + k * field.element_size(), out,
                other, products.data_ptr() + k * products.stride(0) * 8 if rows else None,
            )  # fmt: skip
            previous, current = current, terms[k % 2]
        if mass is not None:
            out *= mass
        if other is None:
            return out, None
        gradient = self.by_channel(products.sum(2).permute(1, 2, 0), field)
        gradient[:, 0] = (field * other).sum((0, 2))
        return out, gradient


class EnvelopeOperator(GraphOperator[GraphEnvelope]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u = inputs[0]
        if not any(needs):
            return [fresh(u)]
        # Winners or results, in the kernel's own order. Their width is at most that of a real.
        return [fresh(u), fresh(u, (self.tasks(u)[0], u.shape[2], self.span))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        out, *kept = self.allocate(inputs, needs)
        self._launch("envelope_forward", inputs, out, kept[0] if kept else None)
        return [out, *kept]

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        grad_u, slopes = fresh(grad), grad.new_empty((*self.tasks(grad), self.span), dtype=torch.float64)
        self._launch("envelope_backward", inputs, grad, kept[0], grad_u, slopes)
        return [grad_u, self.by_channel(slopes.sum(1), grad) if needs[1] else None, None, None, None]

    def _launch(self, kernel: str, inputs: Sequence[Tensor], *arguments: Tensor | None) -> None:
        u, scale, *table = inputs
        (images, channels, pixels), (groups, blocks) = u.shape, self.tasks(u)
        *planes, workers = (0,) if self.on_gpu else self.planes(u, 1)
        self.launch(
            kernel, groups * blocks, pixels, images * channels, channels, *table, scale, u, *arguments,
            *planes, workers=workers,
        )  # fmt: skip


class PoolOperator(Operator[GraphPool]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, children = inputs
        return [fresh(u, (*u.shape[:2], children.shape[0]))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        self._launch("pool_forward", *inputs, *results)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        grad_u = fresh(inputs[0])
        self._launch("pool_backward", *inputs, grad, grad_u)
        return [grad_u, None]

    def _launch(self, kernel: str, *tensors: Tensor) -> None:
        u, children, *rest = tensors
        size, tasks = self.chunks(u.shape[0] * u.shape[1], len(children))
        self.launch(kernel, tasks, len(children), size, children, u, *rest)
