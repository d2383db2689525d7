"""Launches the kernels that work point by point: expressions, and projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen.dialect import winner_bytes
from pdelang.ir import Pointwise, Project
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import WINNER_TYPES, Argument, Gradients, Operator, strided


class PointwiseOperator(Operator[Pointwise]):
    @cached_property
    def columns(self) -> int:
        return len(self.primitive.entries)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        return [fresh(inputs[0])]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        tasks, arguments = self._arguments(inputs)
        self.launch("pointwise_forward", tasks, *arguments, results[0])
        return results

    def backward(
        self, grad: Tensor | None, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        """Without `grad`, these are the gradients of the result's sum."""
        u = inputs[0]
        fields, (images, channels) = self.primitive.fields, u.shape[:2]
        tasks, arguments = self._arguments(inputs)
        gradients = [fresh(u) if needed else None for needed in needs[:fields]]
        partials = u.new_empty((channels, tasks // channels, self.columns), dtype=torch.float64)
        self.launch("pointwise_backward", tasks, *arguments, grad, *gradients, partials, images)
        return [*gradients, *(self.parameter_gradients(partials, inputs[fields:]) if self.columns else [])]

    def _arguments(self, inputs: Sequence[Tensor]) -> tuple[int, list[Argument]]:
        images, channels, *rest = inputs[0].shape
        size, tasks = self.chunks(images * channels, math.prod(rest))
        fields = self.primitive.fields
        return tasks, [channels, math.prod(rest), size, *inputs[:fields], *strided(inputs[fields:])]


class ProjectOperator(Operator[Project]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, layout = inputs[0], self.primitive.layout
        out = fresh(u, (*u.shape[:2], *u.shape[-layout.dimensions :]))
        if needs[0] and self.primitive.reduction in ("max", "min"):
            return [out, fresh(out, dtype=WINNER_TYPES[winner_bytes(layout.fibres or 1)])]
        return [out]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        self._launch("project_forward", inputs[0], results[0], results[1:])
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        grad_u = fresh(inputs[0])
        self._launch("project_backward", grad, grad_u, kept)
        return [grad_u]

    def _launch(self, kernel: str, source: Tensor, result: Tensor, winners: Sequence[Tensor]) -> None:
        projected = source if source.dim() < result.dim() else result
        points = math.prod(projected.shape[2:])
        size, tasks = self.chunks(projected.shape[0] * projected.shape[1], points)
        self.launch(kernel, tasks, points, size, source, result, winners[0] if winners else None)
