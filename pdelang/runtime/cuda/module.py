"""CUDA source as launchable kernels, on torch's streams."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from pdelang.errors import BackendError
from pdelang.runtime.cuda.compiler import compile_source
from pdelang.runtime.cuda.loader import ANY_STREAM_LOADER, Launch, open_loader, preferred


class CudaModule:
    """The `extern "C"` kernels of one source, compiled for one device.

    `loader` overrides the preferred loader. `current_stream` maps a device's index to a stream's handle,
    and asks torch by default.
    """

    def __init__(
        self,
        source: str,
        device_index: int,
        *,
        loader: str | None = None,
        current_stream: Callable[[int], int] | None = None,
    ) -> None:
        self.loader = loader or preferred()
        self._device_index = device_index
        self._current_stream = current_stream or _torch_stream_getter()
        self.binary = compile_source(source, open_loader(self.loader, device_index).arch)
        # Filled on first use, by loader and by (loader, kernel). Threads that race only repeat work.
        self._modules: dict[str, object] = {}
        self._launches: dict[tuple[str, str], Launch] = {}

    def launch(self, kernel: str, blocks: int, threads: int, arguments: Sequence[int | float]) -> None:
        """Queue a kernel on the device's current stream. A grid of no blocks does nothing.

        An int is passed as a pointer or a long long, and a float as a double. A kernel's first launch fixes
        which of the two each parameter takes.
        """
        if not blocks:
            return
        stream = self._current_stream(self._device_index)
        loader = ANY_STREAM_LOADER if stream else self.loader
        try:
            launch = self._launches.get((loader, kernel)) or self._prepare(loader, kernel, arguments)
            launch(blocks, threads, stream, arguments)
        except (BackendError, OverflowError, struct.error) as error:
            # The arguments may have been at fault, so the next launch must not inherit their layout.
            for each in (loader, ANY_STREAM_LOADER):
                self._launches.pop((each, kernel), None)
            misfit = "they do not fit its parameters: " if isinstance(error, struct.error) else ""
            raise BackendError(
                f"The kernel {kernel} did not launch on cuda:{self._device_index} with {blocks} blocks of "
                f"{threads} threads and {len(arguments)} arguments: {misfit}{error}"
            ) from error

    def _prepare(self, loader: str, kernel: str, arguments: Sequence[int | float]) -> Launch:
        device = open_loader(loader, self._device_index)
        if loader not in self._modules:
            self._modules[loader] = device.load(self.binary.cubin)
        layout = "".join("d" if isinstance(argument, float) else "q" for argument in arguments)
        launch = self._launches[loader, kernel] = device.prepare(self._modules[loader], kernel, layout)
        if loader != ANY_STREAM_LOADER:
            # So that a warm-up on the default stream leaves nothing to load during a graph capture.
            with suppress(BackendError):
                self._prepare(ANY_STREAM_LOADER, kernel, arguments)
        return launch


def _torch_stream_getter() -> Callable[[int], int]:
    # The private call, which torch.compile's own kernels use, makes no Stream object.
    raw: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda device_index: torch.cuda.current_stream(device_index).cuda_stream)
