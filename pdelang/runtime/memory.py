"""Allocates the kernels' results."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

HUGE_PAGE = 2 << 20
# glibc maps every block of this size anew, and the system zeroes it.
_MAPPED = 32 << 20
_MOST_IDLE = 4
# Oldest first. A block can come back on any thread at any time, so each access is one atomic operation.
_idle: dict[int, Tensor] = {}

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    # glibc hands freed memory back to the system once there is twice as much as the largest block freed so
    # far, up to this size. Each training step would then fault it all in again. This block is never touched.
    torch.empty(_MAPPED - (1 << 20), dtype=torch.uint8, device="cpu")


def fresh(like: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised contiguous tensor, by default of the contiguous `like`'s shape and dtype."""
    size = 0
    if sys.platform == "linux" and type(like) is Tensor and like.is_cpu:
        size = (like.numel() if shape is None else math.prod(shape)) * (dtype or like.dtype).itemsize
    if size >= _MAPPED:
        flat = like.new_empty(0, dtype=dtype).set_(_lent(size))
        return flat.resize_(like.shape if shape is None else shape)
    tensor = torch.empty_like(like, dtype=dtype) if shape is None else like.new_empty(shape, dtype=dtype)
    if size >= 4 * HUGE_PAGE:
        # Faulting in a large tensor's small pages takes longer than most kernels that fill it.
        advise(tensor, "MADV_HUGEPAGE")
    return tensor


def release() -> None:
    """Frees the large blocks that wait to be used again."""
    _idle.clear()


def _lent(size: int) -> torch.UntypedStorage:
    """Storage that comes back when its last tensor goes."""
    fitting = (key for key, one in reversed(_idle.copy().items()) if size <= len(one) <= size + size // 4)
    block = _idle.pop(next(fitting, 0), None)
    if block is None:
        # Idle blocks never add to a new peak.
        release()
        block = torch.empty(size, dtype=torch.uint8, device="cpu")
        advise(block, "MADV_HUGEPAGE")
    loan = block.numpy()[:size]
    weakref.finalize(loan, _take_back, block).atexit = False
    return torch.from_numpy(loan).untyped_storage()


def _take_back(block: Tensor) -> None:
    # The system may take the pages whenever it runs short.
    advise(block, "MADV_FREE")
    _idle[id(block)] = block
    for key in list(_idle)[:-_MOST_IDLE]:
        _idle.pop(key, None)


def advise(tensor: Tensor, advice: str) -> None:
    if sys.platform == "linux" and hasattr(mmap, advice):
        skipped = -tensor.data_ptr() % HUGE_PAGE
        _madvise(tensor.data_ptr() + skipped, (tensor.nbytes - skipped) & -HUGE_PAGE, getattr(mmap, advice))
