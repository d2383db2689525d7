import os
import subprocess
import sys

import pytest

from pdelang.errors import BackendError
from pdelang.runtime.cuda.compiler import compile_source, describe
from tests.emulator import require

SOURCE = """
template <int n> __device__ float last(const float* row) {
    if constexpr (n > 0) return row[n - 1]; else return 0;  // C++17, with an accent: é
}
extern "C" __global__ void tiled(float* data) {
    __shared__ float tile[96];
    tile[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = last<96>(tile);
}
extern "C" __global__ void __launch_bounds__(1024, 2) spilling(volatile float* data) {
    float held[64];
    #pragma unroll
    for (int i = 0; i < 64; ++i) held[i] = data[i];
    #pragma unroll
    for (int i = 0; i < 64; ++i) data[i] = held[63 - i];
}
"""
EMPTY = 'extern "C" __global__ void nothing() {}'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache; $(with) odd 'names'"
    monkeypatch.setenv("PDELANG_CACHE", str(folder))
    return folder


@pytest.fixture(params=["nvrtc", "nvcc"])
def compiler(request, monkeypatch):
    monkeypatch.setenv("PDELANG_CUDA_COMPILER", request.param)
    require(describe(), f"{request.param} is not installed")
    assert describe().lower().startswith(request.param)


def run_without_nvrtc(script, **environment):
    prelude = "import sys\nsys.modules['cuda'] = None\nfrom pdelang.runtime.cuda.compiler import *\n"
    environment = {**os.environ, "PDELANG_CUDA_COMPILER": "", **environment}
    return subprocess.run(
        [sys.executable, "-c", prelude + script], env=environment, capture_output=True, text=True
    )


def test_resources_are_reported_by_kernel(compiler):
    binary = compile_source(SOURCE, "sm_90")
    assert binary.cubin.startswith(b"\x7fELF")
    assert set(binary.resources) == {"tiled", "spilling"}
    tiled, spilling = binary.resources["tiled"], binary.resources["spilling"]
    assert (tiled.shared_bytes, tiled.stack_bytes, tiled.spill_bytes) == (96 * 4, 0, 0)
    assert 0 < tiled.registers < spilling.registers <= 32
    assert spilling.shared_bytes == 0
    assert spilling.spill_bytes >= spilling.stack_bytes >= 32 * 4


def test_binaries_are_cached_by_architecture(compiler, cache):
    def stored():
        return {entry: entry.stat().st_ino for entry in cache.glob("*/*")}

    ampere, hopper = compile_source(EMPTY, "sm_80"), compile_source(EMPTY, "sm_90")
    assert ampere.cubin != hopper.cubin
    before = stored()
    assert compile_source(EMPTY, "sm_80") == ampere
    assert len(before) == 2
    assert stored() == before


def test_a_compile_error_carries_the_log(compiler):
    with pytest.raises(BackendError, match=r"kernel\.cu\(1\).*undeclared_name"):
        compile_source('extern "C" __global__ void broken() { undeclared_name(); }', "sm_90")


@pytest.mark.parametrize("arch", ["sm_11", "90", "compute_90", "sm_90 --use_fast_math", ""])
def test_a_bad_architecture_lists_the_good_ones(compiler, arch):
    with pytest.raises(BackendError, match=r"Choose one of .*sm_80, .*sm_90"):
        compile_source(EMPTY, arch)


def test_an_unknown_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("PDELANG_CUDA_COMPILER", "clang")
    with pytest.raises(BackendError, match="nvrtc or nvcc, not 'clang'"):
        compile_source(EMPTY, "sm_90")


@pytest.mark.parametrize("compiler", ["nvcc"], indirect=True)
def test_nvcc_serves_where_nvrtc_is_absent(compiler):
    done = run_without_nvrtc("print(describe(), 'torch' in sys.modules)")
    assert done.stdout == f"{describe()} False\n", done.stderr


def test_no_compiler_names_the_fix(tmp_path):
    script = "print(describe())\ncompile_source('', 'sm_90')"
    done = run_without_nvrtc(script, PATH=str(tmp_path), CUDA_HOME=str(tmp_path))
    assert done.stdout == "None\n"
    assert "BackendError: No CUDA compiler" in done.stderr
    assert "pip install cuda-bindings nvidia-cuda-nvrtc" in done.stderr
