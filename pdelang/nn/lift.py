"""The trained step from an image to a field on the space."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.nn.checks import checked_parameter
from pdelang.runtime.reference.stencils import extend

_CORRELATE = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


class Lift(nn.Module):
    basis: Tensor

    def __init__(self, primitive: ir.Lift) -> None:
        super().__init__()
        self.primitive = primitive
        self.weight_shape = (primitive.out_channels, primitive.in_channels, *primitive.coefficients)
        self.weight = nn.Parameter(torch.empty(self.weight_shape))
        self.register_buffer("basis", self.weight.new_tensor(primitive.basis), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight_shape[1:]))
        nn.init.uniform_(self.weight, -bound, bound)

    def kernels(self) -> Tensor:
        """The kernel as sampled at each fibre: `[out, fibre, in, ...]`."""
        basis = self.basis.to(self.weight.device)
        sampled = self.weight.flatten(2) @ basis.flatten(1)
        return torch.unflatten(sampled, 2, basis.shape[1:]).transpose(1, 2)

    def forward(self, u: Tensor) -> Tensor:
        checked_parameter("lift.weight", self.weight, self.weight_shape, u)
        layout = self.primitive.layout
        kernels = self.kernels()
        for axis in range(-layout.dimensions, 0):
            u = extend(u, axis, kernels.shape[axis] // 2, self.primitive.boundary)
        lifted = _CORRELATE[layout.dimensions](u, kernels.flatten(0, 1))
        return torch.unflatten(lifted, 1, (len(kernels), *layout.fibre_shape))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        # Sampled afresh, or .double() would keep float32's rounding and to_empty() nothing at all.
        self.basis = self.basis.new_tensor(self.primitive.basis)
        return self

    def extra_repr(self) -> str:
        return f"{self.primitive.in_channels}, {self.primitive.out_channels}, {self.primitive.coefficients}"
