"""C++ source as callable kernels, built with the system's compiler."""

from __future__ import annotations

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pdelang.cache import cached
from pdelang.errors import BackendError

REMEDY = "Install g++ or clang++ (`apt install g++`, or `xcode-select --install`), or name one in CXX."
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-fPIC")


@dataclass(frozen=True)
class Compiler:
    """`macros` are the predefined ones, which name the version and the processor's features."""

    command: tuple[str, ...]
    macros: str

    def build(self, source: str) -> Path:
        def link(library: Path) -> None:
            file = library.with_suffix(".cpp")
            file.write_text(source, encoding="utf-8")
            done = _run([*self.command, "-shared", str(file), "-o", str(library), "-lm"])
            if done.returncode < 0:
                raise BackendError(f"{self.command[0]} was killed by signal {-done.returncode}. Try again.")
            if done.returncode:
                raise BackendError(f"{self.command[0]} failed on a generated kernel:\n{done.stderr[-4000:]}")

        return cached([source, self.macros, *self.command], ".so", link)

    def describe(self) -> str:
        vectors = next((name for name in ("AVX512F", "AVX2") if f"__{name}__" in self.macros), "128-bit")
        version = _run([self.command[0], "--version"]).stdout.partition("\n")[0]
        return f"{version}, with {vectors} vectors"


@cache
def find_compiler() -> Compiler | None:
    named, chosen = _words("CXX"), _words("PDELANG_CPU_FLAGS")
    for program in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(program[0]):
            command = (*program, *_FLAGS, *(chosen or ["-march=native"]))
            probe = _run([*command, "-x", "c++", "-dM", "-E", os.devnull])
            if probe.returncode == 0:
                return Compiler(command, "\n".join(sorted(probe.stdout.splitlines())))
            if chosen:
                raise BackendError(f"{program[0]} refuses PDELANG_CPU_FLAGS:\n{probe.stderr}")
    return None


def require_compiler() -> Compiler:
    compiler = find_compiler()
    if compiler is None:
        raise BackendError(f"No working C++ compiler was found. {REMEDY}")
    return compiler


class CpuModule:
    """The `extern "C"` kernels of one source."""

    def __init__(self, source: str) -> None:
        library = require_compiler().build(source)
        try:
            self._library = ctypes.CDLL(str(library))
        except OSError as error:
            raise BackendError(f"Cannot load a kernel: {error}. Try another PDELANG_CACHE.") from error
        self._kernels: dict[str, Callable[..., None]] = {}

    def launch(self, kernel: str, tasks: int, threads: int, arguments: Sequence[int | float]) -> None:
        """An int is passed as a pointer or a long long, and a float as a double."""
        if kernel not in self._kernels:
            function = self._library[kernel]
            kinds = [ctypes.c_double if isinstance(one, float) else ctypes.c_int64 for one in arguments]
            function.argtypes, function.restype = [ctypes.c_void_p, *[ctypes.c_int64] * 2, *kinds], None
            self._kernels[kernel] = function
        self._kernels[kernel](team(), threads, tasks, *arguments)


@cache
def team() -> ctypes.Array[ctypes.c_void_p] | None:
    """The entry points of torch's OpenMP runtime, if it has one."""
    import torch

    library = ctypes.CDLL(torch._C.__file__)
    entries = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    addresses = [ctypes.cast(entry, ctypes.c_void_p) for entry in entries if entry]
    return (ctypes.c_void_p * 2)(*addresses) if len(addresses) == 2 else None


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BackendError(f"Cannot split {variable} into words: {error}.") from error


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
