"""The g++ builds of the stand-in driver and of CUDA source."""

import functools
import importlib.util
import os
import re
import subprocess
from pathlib import Path

from pdelang.cache import cached

HERE = Path(__file__).parent
ASAN_VARIABLE = "PDELANG_EMULATOR_ASAN"


def driver_library():
    stubs = "".join(
        f"__attribute__((weak)) int {name}() {{ return emulator_unsupported(); }}\n"
        for name in _names_that_pycuda_links_to()
    )
    files = {
        "stubs.cpp": f'extern "C" {{\nint emulator_unsupported();\n{stubs}}}\n',
        **_read("scheduler.h", "scheduler.cpp", "driver.cpp"),
    }
    # Shadow stacks would forbid the jumps between fibers.
    return _library(files, ["-O2", "-fcf-protection=none", "-Wl,-soname,libcuda.so.1", "-ldl"])


def module_library(source, kernels):
    # AddressSanitizer guards a template's __shared__ arrays only if they have internal linkage.
    text = f'#include "device.h"\nnamespace {{\n#line 1 "kernel.cu"\n{source}\n}}\n'
    text += "".join(f"using namespace {name};\n" for name in re.findall(r"(?m)^namespace (\w+)", source))
    text += "".join(f"EMULATE({kernel})\n" for kernel in kernels)
    flags = ["-O1", "-w", "-fno-exceptions", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off"]
    # Keeps a __constant__ table of zeros out of the memory that is poisoned.
    flags.append("-fno-zero-initialized-in-bss")
    if os.environ.get(ASAN_VARIABLE) == "1":
        flags += ["-g1", "-fsanitize=address,alignment", "-fno-sanitize-recover=all"]
        flags.append("--param=asan-instrumentation-with-call-threshold=0")
    return _library({"module.cpp": text, **_read("scheduler.h", "device.h")}, flags)


def gxx(*arguments, folder=None):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(["g++", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"g++ failed:\n{done.stderr}")
    return done.stdout.strip()


def _library(files, flags):
    units = [name for name in files if name.endswith(".cpp")]
    arguments = ["-std=c++17", "-shared", "-fPIC", "-pipe", *units, *flags]

    def build(path):
        for name, text in files.items():
            (path.parent / name).write_text(text, encoding="utf-8")
        gxx(*arguments, "-o", path.name, folder=path.parent)

    return cached([_compiler_identity(), *arguments, *files.values()], ".so", build)


@functools.cache
def _compiler_identity():
    return gxx("--version") + gxx("-dumpmachine")


def _read(*names):
    return {name: (HERE / name).read_text(encoding="utf-8") for name in names}


def _names_that_pycuda_links_to():
    """PyCUDA imports only when all of them exist, called or not."""
    spec = importlib.util.find_spec("pycuda")
    extensions = Path(spec.origin).parent.glob("_driver*.so") if spec else []
    binary = b"".join(extension.read_bytes() for extension in extensions)
    return sorted({name.decode() for name in re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", binary)})
