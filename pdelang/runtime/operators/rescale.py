"""Launches `pool` and `resample` on the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pdelang.codegen.spatial import RESCALED_ROWS
from pdelang.codegen.tiling import LANES, round_up
from pdelang.ir import Rescale
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Gradients, Operator


class RescaleOperator(Operator[Rescale]):
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        u, size = inputs
        return [fresh(u, (*u.shape[: -self.primitive.dimensions], *size.shape[1:]))]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        results = self.allocate(inputs, needs)
        self._rescale(inputs[0], results[0], transposed=False)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        u, grad_u = inputs[0], fresh(inputs[0])
        if self.primitive.method in ("max", "min"):
            self._launch("select_backward", self._planes(u), u, grad, False, grad, grad_u)
        else:
            self._rescale(grad, grad_u, transposed=True)
        return [grad_u, None]

    def _planes(self, u: Tensor) -> int:
        return math.prod(u.shape[: -self.primitive.dimensions])

    def _rescale(self, u: Tensor, out: Tensor, *, transposed: bool) -> None:
        self._launch("rescale", -(-math.prod(out.shape[:-1]) // RESCALED_ROWS), u, out, transposed, out)

    def _launch(
        self, kernel: str, tasks: int, u: Tensor, out: Tensor, transposed: bool, *arguments: Argument
    ) -> None:
        olds, news = ((1, 1, *one.shape[-self.primitive.dimensions :])[-3:] for one in (u, out))
        axes = [(old, new, self._taps(old, new, transposed)) for old, new in zip(olds, news, strict=True)]
        tables = u.new_empty(sum((taps + 2) * round_up(new, LANES) for _, new, taps in axes))
        shape = [tables, *(number for axis in axes for number in axis)]
        self.launch("build_tables", len(axes), *shape, int(transposed), workers=1)
        workers, lines = torch.get_num_threads(), 2 * RESCALED_ROWS * (round_up(olds[2], LANES) + LANES)
        scratch = u.new_empty(workers * lines)
        self.launch(kernel, tasks, *shape, self._planes(u), scratch, lines, u, *arguments, workers=workers)

    def _taps(self, old: int, new: int, transposed: bool) -> int:
        """The most samples that one of `new` reads among `old`."""
        if self.primitive.method == "linear":
            return min(old, -(-2 * old // new) if transposed else 2)
        factor = self.primitive.factor
        grown = (-(new if transposed else old) % factor) % 2
        return min(old, grown + (1 if transposed else factor))
