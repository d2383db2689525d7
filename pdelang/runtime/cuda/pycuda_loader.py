"""The PyCUDA loader. PyCUDA cannot adopt a stream, so it launches on the default one."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pycuda import driver

from pdelang.errors import BackendError
from pdelang.runtime.cuda.loader import Launch


class PyCudaLoader:
    def __init__(self, device_index: int) -> None:
        attribute = driver.device_attribute
        with _driver_errors():
            driver.init()
            device = driver.Device(device_index)
            major = device.get_attribute(attribute.COMPUTE_CAPABILITY_MAJOR)
            minor = device.get_attribute(attribute.COMPUTE_CAPABILITY_MINOR)
            self._context = _never_destroyed(device.retain_primary_context())
        self.arch = f"sm_{major}{minor}"

    def load(self, cubin: bytes) -> object:
        with self._current():
            return _never_destroyed(driver.module_from_buffer(cubin))

    def prepare(self, module: Any, kernel: str, layout: str) -> Launch:
        # Packed here and passed as one string, so that both loaders refuse the same arguments.
        packer = struct.Struct(layout)
        with self._current():
            call = module.get_function(kernel).prepare([f"{packer.size}s"]).prepared_async_call
        push, pop, pack = self._context.push, driver.Context.pop, packer.pack

        # Without the context managers, which would double the cost of a launch.
        def launch(blocks: int, threads: int, stream: int, arguments: Sequence[int | float]) -> None:
            try:
                push()
                try:
                    call((blocks, 1, 1), (threads, 1, 1), None, pack(*arguments))
                finally:
                    pop()
            except driver.Error as error:
                raise BackendError(str(error)) from error

        return launch

    @contextmanager
    def _current(self) -> Iterator[None]:
        with _driver_errors():
            self._context.push()
            try:
                yield
            finally:
                driver.Context.pop()


open_device = PyCudaLoader


@contextmanager
def _driver_errors() -> Iterator[None]:
    try:
        yield
    except driver.Error as error:
        raise BackendError(str(error)) from error


def _never_destroyed(handle: Any) -> Any:
    """PyCUDA's destructors detach the context that torch shares, and warn on any thread but their maker's.

    A global would not do, because the interpreter clears globals at exit.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(handle))
    return handle
