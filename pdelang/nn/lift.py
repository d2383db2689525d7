"""The trained step from an image to a field on the space."""

from __future__ import annotations

import torch
from torch import Tensor

from pdelang import ir
from pdelang.nn.checks import checked_parameter
from pdelang.nn.kernel import CORRELATE, TrainedKernel
from pdelang.nn.margins import padded


class Lift(TrainedKernel):
    def __init__(self, primitive: ir.Lift) -> None:
        shape = (primitive.out_channels, primitive.in_channels, *primitive.coefficients)
        super().__init__(shape, basis=primitive.basis)
        self.primitive = primitive

    def kernels(self) -> Tensor:
        """The kernel as sampled at each fibre: `[out, fibre, in, ...]`."""
        basis = self.basis.to(self.weight.device)
        weight = self.weight.flatten(2).to(torch.promote_types(self.weight.dtype, basis.dtype))
        return torch.unflatten(weight @ basis.flatten(1), 2, basis.shape[1:]).transpose(1, 2)

    def forward(self, u: Tensor) -> Tensor:
        checked_parameter("lift.weight", self.weight, self.weight_shape, u)
        layout = self.primitive.layout
        kernels = self.kernels()
        u = padded(u, [extent // 2 for extent in kernels.shape[3:]], self.primitive.boundary)
        lifted = CORRELATE[layout.dimensions](u, kernels.flatten(0, 1))
        return torch.unflatten(lifted, 1, (len(kernels), *layout.fibre_shape))

    def extra_repr(self) -> str:
        return f"{self.primitive.in_channels}, {self.primitive.out_channels}, {self.primitive.coefficients}"
