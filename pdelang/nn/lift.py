"""The trained step from an image to a field on the space."""

from __future__ import annotations

import torch
from torch import Tensor

from pdelang import ir
from pdelang.codegen.spatial import bank, has_kernels
from pdelang.nn.checks import checked_parameter
from pdelang.nn.kernel import TrainedKernel
from pdelang.nn.margins import padded
from pdelang.runtime import dispatch, reference
from pdelang.runtime.description import describe


class Lift(TrainedKernel):
    def __init__(self, primitive: ir.Lift) -> None:
        shape = (primitive.out_channels, primitive.in_channels, *primitive.coefficients)
        super().__init__(shape, basis=primitive.basis)
        self.primitive = primitive
        self._kernel = bank(primitive)
        self._description = describe(self._kernel) if has_kernels(self._kernel) else None

    def kernels(self, fibres: int | None = None) -> Tensor:
        """The kernel as sampled at each fibre, or at the first `fibres`: `[out, fibre, in, ...]`."""
        basis = self.basis[:, :fibres].to(self.weight.device)
        weight = self.weight.flatten(2).to(torch.promote_types(self.weight.dtype, basis.dtype))
        return torch.unflatten(weight @ basis.flatten(1), 2, basis.shape[1:]).transpose(1, 2)

    def forward(self, u: Tensor) -> Tensor:
        checked_parameter("lift.weight", self.weight, self.weight_shape, u)
        kernels = self.kernels(self._kernel.kernels).to(u.dtype)
        inputs = padded(u, [extent // 2 for extent in self._kernel.extents], self.primitive.boundary), kernels
        if self._description:
            lifted = dispatch.run(self._kernel, self._description, inputs)
        else:
            lifted = reference.interpret(self._kernel, inputs)
        return lifted.reshape(*lifted.shape[:2], *self.primitive.layout.fibre_shape, *u.shape[2:])

    def extra_repr(self) -> str:
        return f"{self.primitive.in_channels}, {self.primitive.out_channels}, {self.primitive.coefficients}"
