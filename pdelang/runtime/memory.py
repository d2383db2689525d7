"""Allocates the kernels' results."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

HUGE_PAGE = 2 << 20

if sys.platform == "linux":
    _advise = ctypes.CDLL(None).madvise
    _advise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    # glibc hands freed memory back to the system once there is twice as much as the largest block freed so
    # far, up to this size. Each training step would then fault it all in again. This block is never touched.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def fresh(like: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised contiguous tensor, by default of the contiguous `like`'s shape and dtype."""
    tensor = torch.empty_like(like, dtype=dtype) if shape is None else like.new_empty(shape, dtype=dtype)
    # Faulting in a large tensor's small pages takes longer than most kernels that fill it.
    if type(tensor) is Tensor and tensor.is_cpu and tensor.nbytes >= 4 * HUGE_PAGE:
        ask_for_huge_pages(tensor)
    return tensor


def ask_for_huge_pages(tensor: Tensor) -> None:
    if sys.platform == "linux":
        skipped = -tensor.data_ptr() % HUGE_PAGE
        _advise(tensor.data_ptr() + skipped, (tensor.nbytes - skipped) & -HUGE_PAGE, mmap.MADV_HUGEPAGE)
