"""Chooses between generated kernels and the reference interpreter."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Protocol

import torch

from pdelang.codegen.dialect import Target
from pdelang.codegen.tiling import TileShape
from pdelang.errors import InputError
from pdelang.runtime import cpu
from pdelang.runtime.cuda.module import CudaModule


class Module(Protocol):
    def launch(self, kernel: str, tasks: int, threads: int, arguments: Sequence[int | float], /) -> None: ...


@dataclass(frozen=True, eq=False)
class Engine:
    """Runs generated kernels on one device. `load` compiles and loads a source."""

    target: Target
    load: Callable[[str], Module]
    tile: TileShape = field(default_factory=TileShape)


class _Choice(threading.local):
    reference = False
    engine: Engine | None = None


choice = _Choice()


@contextmanager
def backend(name: str | Engine) -> Iterator[None]:
    """Selects "auto" or "reference" for this thread. Tests and benchmarks may give an `Engine`."""
    if not isinstance(name, Engine) and name not in ("auto", "reference"):
        raise InputError(f'Unknown back end {name!r}: expected "auto" or "reference".')
    before = choice.reference, choice.engine
    choice.reference, choice.engine = name == "reference", name if isinstance(name, Engine) else None
    try:
        yield
    finally:
        choice.reference, choice.engine = before


def engine_for(tensor: torch.Tensor) -> Engine | None:
    """None where the device has no generated kernels."""
    return choice.engine or _default_engine(tensor.device)


@cache
def _default_engine(device: torch.device) -> Engine | None:
    if device.type == "cuda" and not torch.version.hip:
        return Engine("cuda", partial(CudaModule, device_index=device.index))
    if device.type != "cpu":
        return None
    if cpu.find_compiler() is None:
        message = f"pdelang found no C++ compiler, so layers run on the slow reference back end. {cpu.REMEDY}"
        warnings.warn(message, stacklevel=1)
        return None
    return Engine("cpu", cpu.CpuModule)
