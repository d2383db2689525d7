"""Launches `mix` in a semiring."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from pdelang.codegen.dialect import THREADS
from pdelang.codegen.semiring_plans import ProductPlan, plan_product
from pdelang.codegen.tiling import round_up
from pdelang.ir import Product
from pdelang.runtime.memory import fresh
from pdelang.runtime.operators.base import Argument, Gradients, added
from pdelang.runtime.operators.semiring import SemiringOperator


class ProductOperator(SemiringOperator[Product]):
    """`max` and `min` keep their winners, and an `other` sum its result.

    `log` keeps each output's normaliser, both factors of the shifted product, and whether the exact kernel
    took over. A GPU launches both ways and lets that flag choose, so that the host never waits.
    """

    @cached_property
    def plan(self) -> ProductPlan:
        return plan_product(self.primitive, self.dialect)

    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        (u, weight), algebra = inputs, self.primitive.algebra
        out = fresh(u, (u.shape[0], self.primitive.out_channels, *u.shape[2:]))
        if not any(needs) or algebra.reduction == "sum":
            return [out]
        if algebra.selective:
            return [out, self.winners(out, self.primitive.terms)]
        if algebra.reduction == "log":
            return [out, fresh(out), fresh(u), fresh(weight), self._flag(u)]
        return [out, fresh(out)]

    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        (u, weight), algebra = inputs, self.primitive.algebra
        out, *kept = results = self.allocate(inputs, needs)
        if algebra.selective:
            self._multiply(u, weight, out, kept[0] if kept else None, recording=bool(kept))
        elif algebra.reduction == "log":
            normalisers = kept[0] if kept else None
            factors = kept[1:3] or [fresh(u), fresh(weight)]
            exact = kept[3] if kept else self._flag(u)
            self._shifted(inputs, factors, out, normalisers, exact)
            if self.on_gpu or exact.item():
                self._multiply(u, weight, out, None, normalisers, exact)
        else:
            self._multiply(u, weight, out)
            for level in kept:
                level.copy_(out)
        return results

    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        (u, weight), algebra = inputs, self.primitive.algebra
        if algebra.selective:
            images, points = self._extents(u)
            outputs = self.primitive.out_channels
            size = 64 if not self.on_gpu and self.primitive.features_last else THREADS
            size = -(-4096 // outputs) if self.on_gpu and self.primitive.features_last else size
            units = images * -(-points // size)
            return self.scatter("product_scatter", units, (points, size), grad, inputs, kept[0], needs)
        if algebra.reduction != "log":
            return self._gathered(grad, kept[0] if kept else grad, inputs, needs, None)
        normalisers, *factors, exact = kept
        grad = torch.mul(grad, normalisers, out=fresh(grad))
        if not self.on_gpu and not exact.item():
            return self._shifted_gradients(grad, factors, needs)
        peaks = fresh(grad)
        self._multiply(u, weight, None, peaks, None, exact)
        careful = self._gathered(grad, peaks, inputs, needs, exact)
        if not self.on_gpu:
            return careful
        quick = self._shifted_gradients(grad, factors, needs)
        return [
            None if one is None or other is None else torch.where(exact != 0, one, other)
            for one, other in zip(careful, quick, strict=True)
        ]

    def _flag(self, u: Tensor) -> Tensor:
        """The shifted product holds only where `mul` is a + b."""
        return u.new_full((), int(not self.primitive.algebra.plain), dtype=torch.int32)

    def _extents(self, u: Tensor) -> tuple[int, int]:
        """The images, and the points of each. With features last, the rows are the points of one image."""
        return (1, len(u)) if self.primitive.features_last else (len(u), math.prod(u.shape[2:]))

    def _multiply(self, u: Tensor, weight: Tensor, *results: Argument, recording: bool = False) -> None:
        (images, points), plan = self._extents(u), self.plan
        rows, columns = (points, len(weight)) if self.primitive.features_last else (len(weight), points)
        strips = images * -(-columns // (plan.recording_columns if recording else plan.columns))
        if self.on_gpu:
            kernel = "product_record" if recording else "product_forward"
            self.launch(kernel, strips * -(-rows // plan.rows), points, u, weight, *results)
        elif strips and rows:
            # Each band copies its strip anew, so there are only enough to keep the threads evenly busy.
            workers = torch.get_num_threads()
            band = round_up(max(-(-rows // -(-4 * workers // strips)), 4 * plan.rows), plan.rows)
            tasks, room = strips * -(-rows // band), self.primitive.terms * plan.columns
            self.launch_in_rooms("product_forward", tasks, workers, room, points, u, weight, *results, band)

    def _shifted(
        self,
        inputs: Sequence[Tensor],
        factors: Sequence[Tensor],
        out: Tensor,
        normalisers: Tensor | None,
        exact: Tensor,
    ) -> None:
        (u, weight), (images, points), terms = inputs, self._extents(inputs[0]), self.primitive.terms
        peaks = u.new_empty(images * points), u.new_empty(len(weight))
        span = THREADS // 32 if self.on_gpu else -(-4096 // terms)
        self.launch("shift_rows", -(-len(weight) // span), len(weight), span, weight, factors[1], peaks[1])
        # Autocast leaves a product alone that is given its `out`.
        if self.primitive.features_last:
            self.launch("shift_rows", -(-points // span), points, span, u, factors[0], peaks[0])
            torch.mm(factors[0], factors[1].T, out=out)
            lines, width = points, len(weight)
        else:
            self.launch(
                "shift_columns", images * -(-points // THREADS), points, THREADS, u, factors[0], peaks[0]
            )
            torch.bmm(factors[1].expand(images, -1, -1), factors[0].flatten(2), out=out.flatten(2))
            lines, width = images * len(weight), points
        span, tasks = self.lines(lines, width, 4096)
        self.launch("unshift", tasks, span, lines, points, *peaks, out, normalisers, exact)

    def _shifted_gradients(self, grad: Tensor, factors: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
        u, weight = factors
        gradients: Gradients = [None, None]
        if needs[0]:
            grad_u = fresh(u)
            if self.primitive.features_last:
                torch.mm(grad, weight, out=grad_u)
            else:
                torch.bmm(weight.T.expand(len(u), -1, -1), grad.flatten(2), out=grad_u.flatten(2))
            gradients[0] = grad_u.mul_(u)
        if needs[1]:
            gradients[1] = torch.mm(_rows(grad).T, _rows(u), out=fresh(weight)).mul_(weight)
        return gradients

    def _gathered(
        self,
        grad: Tensor,
        levels: Tensor,
        inputs: Sequence[Tensor],
        needs: Sequence[bool],
        exact: Tensor | None,
    ) -> Gradients:
        (u, weight), terms = inputs, self.primitive.terms
        grad, levels, rows = (_rows(one).contiguous() for one in (grad, levels, u))

        def gather(kernel: str, own: Tensor, other: Tensor, slices: int) -> Tensor:
            partials = fresh(own, (slices, *own.shape))
            span, tasks = self.lines(slices * -(-len(own) // self.plan.owned), terms, THREADS)
            self.launch(
                kernel, tasks, span, slices, len(own), len(other), own, other, grad, levels, partials, exact
            )
            return added(partials)

        gradients: Gradients = [None, None]
        if needs[0]:
            by_point = gather("field_gradient", rows, weight, 1).view(len(u), *u.shape[2:], terms)
            gradients[0] = by_point.movedim(-1, 1).contiguous()
        if needs[1]:
            # The partial sums take no more memory than the field and its result.
            slices = min(len(rows) // 256, (rows.numel() + grad.numel()) // weight.numel())
            gradients[1] = gather("weight_gradient", weight, rows, max(slices, 1))
        return gradients


def _rows(field: Tensor) -> Tensor:
    """`[points of all images, channels]`."""
    return field if field.dim() == 2 else field.transpose(0, 1).flatten(1).T
