"""CUDA source to a cubin, with NVRTC or nvcc. Neither needs a GPU or a driver."""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pdelang.cache import cached
from pdelang.errors import BackendError

# Both compilers take these. The second makes the log state each kernel's resources.
_OPTIONS = ("--std=c++17", "--ptxas-options=-v")


@dataclass(frozen=True)
class Resources:
    """What a kernel needs: shared memory per block, the rest per thread."""

    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_bytes: int  # stores plus loads, with those of the functions that it calls


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    resources: dict[str, Resources]


def compile_source(source: str, arch: str) -> Binary:
    """Compile header-free CUDA source for an architecture such as "sm_90", or read it from the cache."""
    compiler = _find_compiler()
    options = [*_OPTIONS, f"--gpu-architecture={arch}"]

    def build(path: Path) -> None:
        known = compiler.architectures()
        # A trailing letter, as in sm_90a, asks for the instructions that only that chip or family has.
        if not re.fullmatch(f"({'|'.join(known)})[af]?", arch):
            raise BackendError(
                f"{compiler.name} cannot compile for the architecture {arch!r}. Choose one of "
                f"{', '.join(known)}, or install a CUDA release that supports this GPU."
            )
        tried, relaxed = None, source
        while relaxed != tried:
            cubin, log = compiler.compile(tried := relaxed, options, path.parent)
            relaxed = _relax_bounds(tried, _read_resources(log))
        path.write_text(json.dumps({"cubin": base64.b64encode(cubin).decode(), "log": log}))

    entry = json.loads(cached([compiler.name, *options, source], ".cubin.json", build).read_bytes())
    return Binary(base64.b64decode(entry["cubin"]), _read_resources(entry["log"]))


def describe() -> str | None:
    """The name and version of the compiler in use, or None when there is none."""
    try:
        return _find_compiler().name
    except BackendError:
        return None


def _relax_bounds(source: str, resources: dict[str, Resources]) -> str:
    """Gives more registers to each kernel that spills, and whose launch bounds allow fewer blocks."""

    def relax(bound: re.Match[str]) -> str:
        spills = bound[3] in resources and resources[bound[3]].spill_bytes
        return f"{max(1, int(bound[1]) - 1)}{bound[2]}" if spills else bound[0]

    return re.sub(r"(\d+)( /\* or fewer \*/\) (\w+))", relax, source)


def _read_resources(log: str) -> dict[str, Resources]:
    def numbers(pattern: str, report: str) -> list[int]:
        return [int(number) for number in re.findall(pattern, report)]

    _, *pieces = re.split(r"Compiling entry function '(\w+)'", log)
    return {
        kernel: Resources(
            registers=sum(numbers(r"Used (\d+) registers", report)),
            shared_bytes=sum(numbers(r"(\d+) bytes smem", report)),
            stack_bytes=max(numbers(r"(\d+) bytes (?:stack frame|cumulative stack)", report), default=0),
            spill_bytes=sum(numbers(r"(\d+) bytes spill", report)),
        )
        for kernel, report in zip(pieces[::2], pieces[1::2], strict=True)
    }


class _Compiler(Protocol):
    name: str

    def architectures(self) -> list[str]: ...

    def compile(self, source: str, options: list[str], workshop: Path) -> tuple[bytes, str]:
        """The cubin and the log."""


class _Nvrtc:
    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, OSError, RuntimeError) as error:
            raise BackendError(f"NVRTC does not load ({error})") from error
        self.name = f"NVRTC {major}.{minor}"
        self._nvrtc = nvrtc
        # NVRTC's own cache starts the driver, and a hit in it skips the assembler, whose log we read.
        self._own_options = ["--no-cache"] if (major, minor) >= (12, 9) else []
        # Without this, NVRTC takes a generic lambda for host code.
        self._own_options.append("--device-as-default-execution-space")

    def architectures(self) -> list[str]:
        return [f"sm_{number}" for number in self._call("nvrtcGetSupportedArchs")]

    def compile(self, source: str, options: list[str], workshop: Path) -> tuple[bytes, str]:
        flags = [option.encode() for option in options + self._own_options]
        program = self._call("nvrtcCreateProgram", source.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = self._nvrtc.nvrtcCompileProgram(program, len(flags), flags)
            log = self._fetch("nvrtcGetProgramLog", program).rstrip(b"\0").decode(errors="replace")
            if status:
                raise BackendError(f"{self.name} could not compile a kernel ({status.name}):\n{log}")
            return self._fetch("nvrtcGetCUBIN", program), log
        finally:
            self._nvrtc.nvrtcDestroyProgram(program)

    def _fetch(self, getter: str, program: object) -> bytes:
        buffer = bytearray(self._call(f"{getter}Size", program))
        self._call(getter, program, buffer)
        return bytes(buffer)

    def _call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self._nvrtc, function)(*arguments)
        if status:
            raise BackendError(f"{function} failed: {status.name}")
        return results[0] if results else None


class _Nvcc:
    def __init__(self) -> None:
        toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
        path = shutil.which("nvcc") or shutil.which("nvcc", path=os.path.join(toolkit, "bin"))
        if path is None:
            raise BackendError(f"nvcc is neither on PATH nor in {toolkit}")
        self._path = os.path.abspath(path)
        banner = self._run(["--version"])
        version = re.search(r"\bV(\d[\d.]*)", banner)
        self.name = f"nvcc {version[1] if version else banner.strip()}"

    def architectures(self) -> list[str]:
        return re.findall(r"sm_\d+", self._run(["--list-gpu-code"]))

    def compile(self, source: str, options: list[str], workshop: Path) -> tuple[bytes, str]:
        (workshop / "kernel.cu").write_text(source, encoding="utf-8")
        # nvcc hands its file names to a shell, so it sees only these fixed, relative ones.
        log = self._run([*options, "--cubin", "--output-file=kernel.cubin", "kernel.cu"], workshop)
        return (workshop / "kernel.cubin").read_bytes(), log

    def _run(self, arguments: list[str], folder: Path | None = None) -> str:
        try:
            done = subprocess.run([self._path, *arguments], cwd=folder, capture_output=True)
        except OSError as error:
            raise BackendError(f"{self._path} does not start ({error})") from error
        output = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            raise BackendError(f"{self._path} failed with status {done.returncode}:\n{output}")
        return output


_COMPILERS: dict[str, type[_Compiler]] = {"nvrtc": _Nvrtc, "nvcc": _Nvcc}


def _find_compiler() -> _Compiler:
    chosen = os.environ.get("PDELANG_CUDA_COMPILER")
    if chosen and chosen not in _COMPILERS:
        raise BackendError(f"PDELANG_CUDA_COMPILER must be {' or '.join(_COMPILERS)}, not {chosen!r}.")
    return _first_that_works((chosen,) if chosen else tuple(_COMPILERS))


@functools.cache
def _first_that_works(names: tuple[str, ...]) -> _Compiler:
    problems = []
    for name in names:
        try:
            return _COMPILERS[name]()
        except BackendError as error:
            problems.append(str(error))
    raise BackendError(
        f"No CUDA compiler: {'; '.join(problems)}. Install NVRTC with "
        "`pip install cuda-bindings nvidia-cuda-nvrtc`, or set CUDA_HOME to a CUDA toolkit that has nvcc."
    )
