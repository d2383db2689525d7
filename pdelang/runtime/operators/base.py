"""What all launchers share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Generic, TypeAlias, TypeVar

import torch
from torch import Tensor

from pdelang.codegen.dialect import THREADS, WIDE_THREADS, Dialect
from pdelang.codegen.render import Generated, render
from pdelang.codegen.tiling import round_up
from pdelang.errors import InputError
from pdelang.runtime import reference
from pdelang.runtime.backends import Engine, Module
from pdelang.runtime.rooms import rooms_for

Primitive = TypeVar("Primitive", bound=Generated)
Argument: TypeAlias = Tensor | int | float | None
Gradients: TypeAlias = list[Tensor | None]

KERNEL_DTYPES = (torch.float32, torch.float64)
_NUMBERS = (int, float)
WINNER_TYPES = {1: torch.uint8, 2: torch.int16}
# What a thread of the CPU can expect its own cache to keep.
CACHED_BYTES = 1 << 20
# With so many channels for each thread that idles at the end, the cache gains more than the idling loses.
_CHANNELS_PER_IDLE = 8


class Differentiable(ABC):
    """Inputs are the contiguous fields and then the parameters. `needs` says which want a gradient."""

    @abstractmethod
    def forward(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        """The result, followed by what the backward pass keeps."""

    @abstractmethod
    def backward(
        self, grad: Tensor, inputs: Sequence[Tensor], kept: Sequence[Tensor], needs: Sequence[bool]
    ) -> Gradients:
        """A gradient for each input that needs one."""

    @abstractmethod
    def interpret(self, inputs: Sequence[Tensor]) -> Tensor:
        """The same result in plain torch, which can be differentiated any number of times."""


class Operator(Differentiable, Generic[Primitive]):
    """The kernels of one primitive, on one device and for one dtype."""

    def __init__(self, primitive: Primitive, engine: Engine, dtype: torch.dtype) -> None:
        if dtype not in KERNEL_DTYPES:
            raise InputError(
                f"Kernels take float32 or float64, got {dtype}. Call the layer, which converts it."
            )
        self.primitive = primitive
        self.engine = engine
        self.on_gpu = engine.target == "cuda"
        self.dialect = Dialect(engine.target, "float32" if dtype == torch.float32 else "float64", engine.tile)

    @abstractmethod
    def allocate(self, inputs: Sequence[Tensor], needs: Sequence[bool]) -> list[Tensor]:
        """What `forward` gives, uninitialised."""

    def interpret(self, inputs: Sequence[Tensor]) -> Tensor:
        return reference.interpret(self.primitive, inputs)

    @cached_property
    def module(self) -> Module:
        return load(self.engine, render(self.primitive, self.dialect))

    def launch(
        self, kernel: str, tasks: int, *arguments: Argument, threads: int = THREADS, workers: int = 0
    ) -> None:
        """A CUDA block has `threads`, and the CPU `workers` or torch's number. None is a null pointer."""
        if tasks:
            raw = [
                one if isinstance(one, _NUMBERS) else 0 if one is None else one.data_ptr()
                for one in arguments
            ]
            self.module.launch(
                kernel, tasks, threads if self.on_gpu else workers or torch.get_num_threads(), raw
            )

    def launch_in_rooms(self, kernel: str, tasks: int, workers: int, room: int, *arguments: Argument) -> None:
        """On the CPU. The kernel first takes a pointer for each worker, to scratch of `room` numbers."""
        rooms = rooms_for(workers, room * self.dialect.real_bytes)
        self.launch(kernel, tasks, rooms.table, *arguments, workers=workers)

    def chunks(self, outer: int, points: int, blocks: int = 8192) -> tuple[int, int]:
        """Divides `outer` runs of `points` into tasks, about `blocks` on a GPU: their size, and how many."""
        if self.on_gpu:
            size = min(round_up(outer * points // blocks + 1, THREADS), 1 << 14)
        else:
            size = min(round_up(outer * points // (4 * torch.get_num_threads()) + 1, 2048), 8192)
        return size, outer * -(-points // size)

    def parameter_gradients(self, partials: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
        """Adds up `[channels, rows, columns]` partial sums."""
        channels, rows, _ = partials.shape
        gradients = [torch.empty_like(parameter) for parameter in parameters]
        self.launch(
            "parameter_gradients", channels, partials, rows, *strided(gradients), threads=WIDE_THREADS
        )
        return gradients


def keeps_threads_busy(channels: int, threads: int) -> bool:
    """Whether each task may take a whole channel."""
    return _CHANNELS_PER_IDLE * (-channels % threads) <= channels


def added(partials: Tensor) -> Tensor:
    return partials.squeeze(0) if len(partials) == 1 else partials.sum(0)


def strided(parameters: Sequence[Tensor]) -> list[Argument]:
    """Each parameter, followed by its number of entries per channel."""
    return [one for parameter in parameters for one in (parameter, parameter.numel() // parameter.shape[0])]


@lru_cache(maxsize=256)
def load(engine: Engine, source: str) -> Module:
    return engine.load(source)
