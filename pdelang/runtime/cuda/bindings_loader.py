"""The cuda.bindings loader. It launches on any stream, so also during graph capture."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from cuda.bindings import driver

from pdelang.errors import BackendError
from pdelang.runtime.cuda.loader import Launch

# The markers of cuLaunchKernel's `extra` list, from cuda.h.
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
# torch's default stream. The handle 0 would mean another one under cuda.bindings' per-thread setting.
_LEGACY_STREAM = 1


class BindingsLoader:
    def __init__(self, device_index: int) -> None:
        try:
            _call(driver.cuInit, 0)
        except (OSError, RuntimeError) as error:
            raise BackendError(f"CUDA does not start ({error}). Check the driver with nvidia-smi.") from error
        device = _call(driver.cuDeviceGet, device_index)
        attribute = driver.CUdevice_attribute
        major = _call(
            driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = _call(
            driver.cuDeviceGetAttribute, attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        self.arch = f"sm_{major}{minor}"
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)

    def load(self, cubin: bytes) -> object:
        with self._loading():
            return _call(driver.cuModuleLoadData, cubin)

    def prepare(self, module: object, kernel: str, layout: str) -> Launch:
        with self._loading():
            function = _call(driver.cuModuleGetFunction, module, kernel.encode())
        context = self._context
        push, pop, launch_kernel = driver.cuCtxPushCurrent, driver.cuCtxPopCurrent, driver.cuLaunchKernel
        # One buffer holds the arguments, then their size, then the `extra` list that points to both.
        size = struct.calcsize(layout)
        packer = struct.Struct(f"{layout}6Q")
        blank, pack_into = array("B", bytes(packer.size)), packer.pack_into

        # Without `_call` and context managers, which would double the cost of a launch.
        def launch(blocks: int, threads: int, stream: int, arguments: Sequence[int | float]) -> None:
            buffer = blank[:]  # other threads run while the driver reads it
            start = buffer.buffer_info()[0]
            end = start + size
            pack_into(buffer, 0, *arguments, size, _BUFFER_POINTER, start, _BUFFER_SIZE, end, _END)
            (status,) = push(context)
            if status:
                raise _failure("cuCtxPushCurrent", status)
            try:
                stream = stream or _LEGACY_STREAM
                (status,) = launch_kernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, 0, end + 8)
            finally:
                pop()
            if status:
                raise _failure("cuLaunchKernel", status)

        return launch

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Loading allocates, which would spoil a graph capture unless this thread's mode is relaxed."""
        exchange_mode = driver.cuThreadExchangeStreamCaptureMode
        with ExitStack() as undo:
            _call(driver.cuCtxPushCurrent, self._context)
            undo.callback(driver.cuCtxPopCurrent)
            mode = _call(exchange_mode, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            undo.callback(exchange_mode, mode)
            yield


open_device = BindingsLoader


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise _failure(function.__name__, status)
    return results[0] if results else None


def _failure(function: str, status: Any) -> BackendError:
    _, description = driver.cuGetErrorString(status)
    return BackendError(f"{function} failed: {(description or b'').decode()} ({status.name})")
