"""Runs CUDA source without a GPU: the real CudaModule and loaders, over a stand-in for the driver."""

import ctypes
import functools
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from pdelang.runtime.cuda import compiler
from pdelang.runtime.cuda.module import CudaModule
from tests.emulator import build

LOADERS = ("pycuda", "bindings")
_LIBRARIES = {"pycuda": "pycuda", "bindings": "cuda.bindings"}
_ARCH = "sm_90"  # what driver.cpp reports


def require(condition, reason):
    """Skip the test unless `condition` holds. With PDELANG_REQUIRE_ALL=1, fail it instead."""
    if condition:
        return
    if os.environ.get("PDELANG_REQUIRE_ALL") == "1":
        pytest.fail(f"{reason}, and PDELANG_REQUIRE_ALL=1 forbids skipping", pytrace=False)
    pytest.skip(reason)


def require_loader(loader):
    """Require that `loader` can launch kernels: on the GPU where there is one, else on the emulator."""
    require(_installed(_LIBRARIES[loader]), f"{_LIBRARIES[loader]} is not installed")
    require(compiler.describe(), "there is no CUDA compiler")
    if not torch.cuda.is_available():
        require_emulator()


def require_emulator():
    if _has_real_driver():
        pytest.skip("the stand-in is never installed beside a real CUDA driver")
    require(sys.platform == "linux" and shutil.which("g++"), "the emulator needs Linux and g++")


def emulated_module(source, loader, *, device_index=0, current_stream=lambda device_index: 0):
    """A CudaModule whose kernels take the pointers of CPU tensors, and finish before `launch` returns."""
    require_emulator()
    require_loader(loader)
    driver = stand_in()
    if build.ASAN_VARIABLE in os.environ:
        print(json.dumps(source), file=_unsanitized_compiler().stdin, flush=True)
        _unsanitized_compiler().stdout.readline()
    binary = compiler.compile_source(source, _ARCH)
    library = build.module_library(source, binary.resources)
    status = driver.emulator_register(binary.cubin, ctypes.c_size_t(len(binary.cubin)), bytes(library))
    if status:
        description = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(description))
        raise RuntimeError(f"the emulated build does not load: {description.value.decode()}")
    return CudaModule(source, device_index, loader=loader, current_stream=current_stream)


@functools.cache
def _unsanitized_compiler():
    """Fills the cache from each line of its input. NVRTC takes twice as long on the sanitizer's malloc."""
    program = (
        "import json, sys; from pdelang.runtime.cuda.compiler import compile_source\n"
        f"for line in sys.stdin: compile_source(json.loads(line), {_ARCH!r}); print(flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", program], env={**os.environ, "LD_PRELOAD": ""}, **pipes)


def asan_environment():
    """The whole environment for a Python subprocess in which emulated kernels run under AddressSanitizer."""
    require_emulator()
    # Python does not link libstdc++, which the sanitizer must find at start-up to intercept exceptions.
    libraries = [build.gxx(f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    require(all(map(os.path.isabs, libraries)), "g++ has no AddressSanitizer")
    checkout = str(build.HERE.parents[1])
    # The sanitizer's dlopen ignores NVRTC's own search path, in which it keeps a second library.
    beside_nvrtc = [
        str(file.parent) for file in Path(sysconfig.get_path("platlib")).glob("nvidia/*/lib/libnvrtc-*")
    ]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*beside_nvrtc, os.environ.get("LD_LIBRARY_PATH")])),
        build.ASAN_VARIABLE: "1",
        "LD_PRELOAD": ":".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:malloc_context_size=0:redzone=256",
        "PYTHONPATH": os.pathsep.join(filter(None, [checkout, os.environ.get("PYTHONPATH")])),
    }


@functools.cache
def stand_in():
    """Load the stand-in. From then on its soname answers every request for libcuda.so.1 in this process."""
    require_emulator()
    driver = ctypes.CDLL(str(build.driver_library()), mode=ctypes.RTLD_GLOBAL)
    driver.emulator_last_stream.restype = ctypes.c_void_p
    return driver


@functools.cache
def _has_real_driver():
    # torch remembers this answer, so a CUDA build of it will not take the stand-in for a GPU later.
    if torch.cuda.is_available():
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
