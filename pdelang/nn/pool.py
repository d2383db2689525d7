"""Coarsening that commutes with the grid's turns and mirrors."""

from __future__ import annotations

from torch import Tensor, nn

from pdelang import ir
from pdelang.codegen.spatial import rescaling
from pdelang.runtime import dispatch
from pdelang.runtime.description import describe


class Pool(nn.Module):
    def __init__(self, primitive: ir.Pool) -> None:
        super().__init__()
        self.primitive = primitive
        self._kernel = rescaling(primitive)
        self._description = describe(self._kernel)

    def forward(self, u: Tensor) -> Tensor:
        step = self.primitive
        size = ((extent + step.factor - 1) // step.factor for extent in u.shape[-step.layout.dimensions :])
        return dispatch.run(self._kernel, self._description, (u, u.new_empty(0, *size)))

    def extra_repr(self) -> str:
        return f"{self.primitive.reduction}, factor={self.primitive.factor}"
