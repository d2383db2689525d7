"""Scratch memory for each thread of a CPU kernel."""

from __future__ import annotations

import threading

import torch
from torch import Tensor

from pdelang.codegen.tiling import round_up
from pdelang.runtime.memory import HUGE_PAGE, ask_for_huge_pages, fresh

# Rooms up to this size are kept, on pages of their own. Where cores share no cache, memory that another one
# has used lately, or that lies beside its own, is much slower to work in.
MOST_KEPT = 2 * HUGE_PAGE
_kept = threading.local()


class Rooms:
    """`table` has the address of each worker's room, while this object lives."""

    def __init__(self, blocks: list[Tensor], size: int) -> None:
        self.blocks, self.size = blocks, size
        self.table = torch.tensor([block.data_ptr() for block in blocks], dtype=torch.int64, device="cpu")


def rooms_for(workers: int, size: int) -> Rooms:
    """Of at least `size` bytes each, for the calling thread's next launch."""
    if size > MOST_KEPT:
        like = torch.empty(0, dtype=torch.uint8, device="cpu")
        return Rooms([fresh(like, (size,)) for _ in range(workers)], size)
    rooms: Rooms | None = getattr(_kept, "rooms", None)
    if rooms is None or len(rooms.blocks) < workers or rooms.size < size:
        size = round_up(size, HUGE_PAGE)
        rooms = _kept.rooms = Rooms([_whole_pages(size) for _ in range(workers)], size)
    return rooms


def _whole_pages(size: int) -> Tensor:
    block = torch.empty(size + HUGE_PAGE, dtype=torch.uint8, device="cpu")
    ask_for_huge_pages(block)
    return block.narrow(0, -block.data_ptr() % HUGE_PAGE, size)
