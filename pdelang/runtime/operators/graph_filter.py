"""Launches `chebyshev`.

The backward pass runs the same recurrence on the gradient. Its terms give the gradients of both the field and
the weight, so the forward pass keeps nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pdelang.codegen.graphs import GRAPH_TILE
from pdelang.codegen.tiling import round_up
from pdelang.ir.sphere import GraphEnvelope, GraphFilter, GraphPool, GraphSeries
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Gradients, Operator
from pdelang.runtime.operators.graph import EnvelopeOperator, GraphOperator, PoolOperator, SeriesOperator

# The CPU takes so few images at once that their terms fit in this, or else a single row of them.
WAVE_BYTES = 8 << 20
_TASKS_PER_THREAD = 8


class FilterOperator(GraphOperator[GraphFilter]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u = inputs[0]
        return [fresh(u, (u.shape[0], self.primitive.out_channels, u.shape[2]))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, weight, *table, _ = inputs
        results = self.allocate(inputs, needs)
        self._filter(u, weight, table, None, results[0], None)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        u, weight, *table, mass = inputs
        if not needs[0]:
            return [None, self._filter(u, weight, table, None, None, grad), None, None, None, None]
        grad_u = fresh(u)
        moments = self._filter(grad, weight.transpose(0, 1), table, mass, grad_u, u if needs[1] else None)
        return [
            grad_u,
            None if moments is None else moments.transpose(0, 1).contiguous(),
            None,
            None,
            None,
            None,
        ]

    def _filter(
        self, field: Tensor, weight: Tensor, table: list[Tensor], mass: Tensor | None, out: Tensor | None,
        other: Tensor | None,
    ) -> Tensor | None:  # fmt: skip
        """Fills `out`, with the adjoint if there is a `mass`. Gives the weight's gradient along `other`."""
        if not len(field):
            return None if other is None else torch.zeros_like(weight, memory_format=torch.contiguous_format)
        moments = (self._on_gpu if self.on_gpu else self._on_cpu)(field, weight, table, mass, out, other)
        return None if moments is None else moments.mT.contiguous()

    def _on_cpu(
        self, field: Tensor, weight: Tensor, table: list[Tensor], mass: Tensor | None, out: Tensor | None,
        other: Tensor | None,
    ) -> Tensor | None:  # fmt: skip
        (images, channels, pixels), (results, _, length), line = field.shape, weight.shape, self.span
        direction, threads = "forward" if mass is None else "backward", torch.get_num_threads()
        together = max(1, line // channels)
        width = round_up(together * channels, line)
        per_group = (length - 1) * round_up(pixels, line) * width
        groups = min(max(1, WAVE_BYTES // (per_group * field.element_size())), -(-images // together))
        size = round_up(pixels * groups // (threads * _TASKS_PER_THREAD) + 1, 4 * GRAPH_TILE)
        chunks = -(-pixels // size)
        # A pack may start in a row's last image, and so end past the last row.
        terms, tiles = (
            fresh(field, (groups * per_group + 2 * line,)),
            field.new_zeros(threads, GRAPH_TILE + 1, width),
        )
        matrix = field.new_zeros((length, channels, round_up(results, 2 * line)))
        matrix[..., :results] = weight.permute(2, 1, 0)
        rows = 0 if other is None else groups * chunks
        moments = field.new_zeros((rows, results, length, round_up(channels, 2 * line)))
        pointers = [0 if one is None else one.data_ptr() for one in (*table, mass, terms)]
        for first in range(0, images, groups * together):
            count = min(groups * together, images - first)
            tasks = -(-count // together) * chunks
            source, to, along = (_image(one, first) for one in (field, out, other))
            for k in range(length - 1):
                self.launch(f"term_{direction}", tasks, pixels, size, count, *pointers, k, source)
            self.launch(
                f"finish_{direction}", tasks, pixels, size, count, *pointers, matrix, to, along, moments,
                tiles, workers=threads,
            )  # fmt: skip
        return moments.sum(0)[..., :channels] if rows else None

    def _on_gpu(
        self, field: Tensor, weight: Tensor, table: list[Tensor], mass: Tensor | None, out: Tensor | None,
        other: Tensor | None,
    ) -> Tensor | None:  # fmt: skip
        """The terms are `[term, channel, image, pixel]`, so that each dense product is one call of cuBLAS."""
        (images, channels, pixels), (results, _, length) = field.shape, weight.shape
        terms, (groups, blocks) = field.new_empty((length, channels, images, pixels)), self.tasks(field)
        if mass is None:
            terms[0].copy_(field.transpose(0, 1))
        else:
            torch.div(field.transpose(0, 1), mass, out=terms[0])
        for k in range(1, length):
            previous = _image(terms, k - 2) if k > 1 else None
            current, following = _image(terms, k - 1), _image(terms, k)
            self.launch(
                "term", groups * blocks, pixels, images * channels, *table, current, previous, following
            )
        # Autocast leaves alone a product with an `out`.
        if out is not None:
            matrix = weight.mT.reshape(results, -1).expand(images, -1, -1)
            torch.bmm(matrix, terms.view(-1, images, pixels).transpose(0, 1), out=out)
            if mass is not None:
                out *= mass
        if other is None:
            return None
        weighed, moments = (
            other.new_empty((results, images, pixels)),
            other.new_empty(results, length * channels),
        )
        torch.mul(other.transpose(0, 1), 1 if mass is None else mass, out=weighed)
        torch.mm(weighed.flatten(1), terms.view(length * channels, -1).T, out=moments)
        return moments.view(results, length, channels)


def _image(tensor: Tensor | None, index: int) -> int:
    """The address of `tensor[index]`, for a contiguous tensor."""
    return 0 if tensor is None else tensor.data_ptr() + index * (tensor.nbytes // len(tensor))


GRAPH_OPERATORS: dict[type, type[Operator[Any]]] = {
    GraphEnvelope: EnvelopeOperator,
    GraphFilter: FilterOperator,
    GraphPool: PoolOperator,
    GraphSeries: SeriesOperator,
}
