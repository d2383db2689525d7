"""The interface of the libraries that load a cubin and launch its kernels, and the choice between them."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import Protocol

from pdelang.errors import BackendError

# Takes the blocks, the threads per block, the stream's handle and the kernel's arguments.
Launch = Callable[[int, int, int, Sequence[int | float]], None]

# In order of preference. Each has a module `<name>_loader`.
_REMEDIES = {
    "pycuda": "install an NVIDIA driver and the CUDA toolkit, then `pip install pycuda`",
    "bindings": "run `pip install cuda-bindings`. Side streams and CUDA graphs need it even beside PyCUDA",
}
# The one that can launch on a stream other than the default.
ANY_STREAM_LOADER = "bindings"


class Loader(Protocol):
    """One library's hold on the primary context of one device, which torch uses too.

    Every method works from any thread, and leaves that thread's current context as it was.
    """

    arch: str

    def load(self, cubin: bytes) -> object:
        """A module, which stays loaded until the process ends: a captured graph may still launch it."""

    def prepare(self, module: object, kernel: str, layout: str) -> Launch:
        """`layout` has a `struct` code for each parameter."""


def available() -> list[str]:
    """The loaders whose library imports, in order of preference. PyCUDA imports only beside a driver."""
    return [name for name in _REMEDIES if _imports(name)]


def preferred() -> str:
    chosen = os.environ.get("PDELANG_CUDA_LOADER")
    if chosen and chosen not in _REMEDIES:
        raise BackendError(f"PDELANG_CUDA_LOADER must be {' or '.join(_REMEDIES)}, not {chosen!r}.")
    return chosen or ("pycuda" if _imports("pycuda") else "bindings")


@functools.cache
def open_loader(name: str, device_index: int) -> Loader:
    return _import(name)(device_index)


def _import(name: str) -> Callable[[int], Loader]:
    try:
        module = importlib.import_module(f"{__package__}.{name}_loader")
    except ImportError as error:
        raise BackendError(
            f"The CUDA loader {name!r} does not import ({error}). To get it, {_REMEDIES[name]}."
        ) from error
    opener: Callable[[int], Loader] = module.open_device
    return opener


def _imports(name: str) -> bool:
    try:
        _import(name)
    except BackendError:
        return False
    return True
