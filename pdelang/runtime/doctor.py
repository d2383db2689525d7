"""What this machine offers to pdelang, and how to get what it lacks."""

from __future__ import annotations

import platform
from collections.abc import Iterator

import torch

from pdelang import cache
from pdelang.runtime import cpu
from pdelang.runtime.cuda import compiler, loader


def examine() -> Iterator[tuple[str, str]]:
    yield "torch", f"{torch.__version__}, on Python {platform.python_version()}"
    found = cpu.find_compiler()
    yield (
        "C++ compiler",
        found.describe() if found else f"none, so the reference back end serves. {cpu.REMEDY}",
    )
    serial = "1: kernels share torch's OpenMP threads, and this build of torch has none"
    yield "CPU threads", str(torch.get_num_threads()) if cpu.team() else serial
    yield "CUDA compiler", compiler.describe() or 'none. Install the extra "cuda", or put nvcc on the PATH.'
    loaders = ", ".join(loader.available()) or 'none. Install the extra "cuda".'
    advice = ' PyCUDA needs the extra "pycuda", the CUDA toolkit and a driver.'
    yield "CUDA loaders", loaders if "pycuda" in loaders else f"{loaders.rstrip('.')}.{advice}"
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        yield f"GPU {index}", f"{torch.cuda.get_device_name(index)}, sm_{major}{minor}"
    if not torch.cuda.is_available():
        cause = (
            "Check the driver with nvidia-smi." if torch.version.cuda else "This build of torch has no CUDA."
        )
        yield "GPU", f"none. {cause}"
    yield "cache", f"{cache.describe()}. PDELANG_CACHE moves it, and `pdelang cache --clear` empties it."
