"""What the steps with a trained kernel share: coefficients, and the basis that samples them on the grid."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class TrainedKernel(nn.Module):
    """The basis and other `arrays` become buffers, which stay out of `state_dict`."""

    basis: Tensor

    def __init__(
        self,
        weight_shape: tuple[int, ...],
        bias: bool = False,
        **arrays: NDArray[np.float64] | NDArray[np.int64],
    ) -> None:
        super().__init__()
        self.weight_shape = weight_shape
        self.weight = nn.Parameter(torch.empty(weight_shape))
        self.bias = nn.Parameter(torch.empty(weight_shape[0])) if bias else None
        self._arrays = arrays
        for name, array in self._arrays.items():
            self.register_buffer(name, _derived(array, self.weight), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(math.prod(self.weight_shape[1:]))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._derive()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        # With assign=True the weight brings its own dtype and device.
        if (self.basis.device, self.basis.dtype) != (self.weight.device, self.weight.dtype):
            self._derive()

    def _derive(self) -> None:
        """Afresh, or .double() would keep float32's rounding, and the meta device would leave nothing."""
        for name, array in self._arrays.items():
            setattr(self, name, _derived(array, self.weight))


def _derived(array: NDArray[np.float64] | NDArray[np.int64], weight: Tensor) -> Tensor:
    real = torch.promote_types(weight.dtype, torch.float32)
    return weight.new_tensor(array, dtype=torch.long if array.dtype == np.int64 else real)
