"""The emulator computes what CUDA does, and catches planted faults."""

import subprocess
import sys

import pytest
import torch

from pdelang.errors import BackendError
from tests.emulator import asan_environment, emulated_module, require

SOURCE = """
constexpr unsigned full = 0xffffffffu;
__constant__ float origin[2] = {0, 0};

template <class T> __device__ __forceinline__ T warp_sum(T value) {
    #pragma unroll
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(full, value, step);
    return value;
}
template <class T> __device__ __noinline__ T* tile() {
    __shared__ alignas(16) T cells[64];
    return cells;
}

extern "C" __global__ void __launch_bounds__(1024) sum(const double* __restrict__ data, double* total) {
    const double partial = warp_sum(__ldg(data + blockIdx.x * blockDim.x + threadIdx.x));
    if (threadIdx.x % 32 == 0) tile<double>()[threadIdx.x / 32] = partial;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const double block = warp_sum(tile<double>()[threadIdx.x]);
    if (threadIdx.x == 0) atomicAdd(total, block + origin[blockIdx.x % 2]);
}
extern "C" __global__ void votes(int* out) {
    const int t = threadIdx.x;
    if (t >= 64) return;
    const int results[] = {__any_sync(full, t == 40), __all_sync(full, t != 40), __shfl_sync(full, t, 3),
                           __syncthreads_or(t == 40), __syncthreads_or(t == 70),
                           __reduce_min_sync(full, 70 - t)};
    __syncwarp();
    for (int i = 0; i < 6; ++i) out[i * 64 + t] = results[i] < 2 ? results[i] != 0 : results[i];
}
extern "C" __global__ void maths(float* data, long long big) {
    const auto x = data[0];
    static_assert(sizeof(exp(x)) == 4 && sizeof(pow(2.0, 0.5)) == 8 && sizeof(min(big, 1LL)) == 8);
    const float nan = __int_as_float(0x7fc00000), infinity = __longlong_as_double(0x7ff0000000000000);
    const float results[] = {log(exp(x)), fmax(nan, x), rint(x), fmod(-x, 2.0f), exp2f(x + 0.5f),
                             float(isnan(nan) + isfinite(infinity)), float(max(big, 1LL) >> 40)};
    for (int i = 0; i < 7; ++i) data[i] = results[i];
}

extern "C" __global__ void unwritten(float* out) {
    out[blockIdx.x] = tile<float>()[7];
    tile<float>()[7] = 1;
}
extern "C" __global__ void racing(float* out, long long distance) {
    tile<float>()[threadIdx.x] = 1;
    const int other = threadIdx.x + distance;
    out[blockIdx.x * 64 + threadIdx.x] = tile<float>()[other >= 0 && other < 64 ? other : threadIdx.x];
}
extern "C" __global__ void two_barriers() {
    if (threadIdx.x < 32) __syncthreads();
    else __syncthreads();
}
extern "C" __global__ void half_a_warp() { if (threadIdx.x % 32 < 16) __syncthreads(); }
extern "C" __global__ void absent_lane() { if (threadIdx.x < 16) __shfl_xor_sync(full, 1, 16); }
extern "C" __global__ void deadlock() { if (threadIdx.x < 16) __syncwarp(); else __syncthreads(); }

extern "C" __global__ void global_write(float* data, long long index) { data[index] = 1; }
extern "C" __global__ void shared_read(float* data, long long index) { data[0] = tile<float>()[index]; }
extern "C" __global__ void vector_read(float* data, long long at) { data[0] = ((float4*)(data + at))->y; }
"""


@pytest.fixture(scope="module")
def module():
    return emulated_module(SOURCE, "bindings")


def check_sum(module):
    data, total = torch.arange(3 * 1024, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
    module.launch("sum", 3, 1024, [data.data_ptr(), total.data_ptr()])
    assert total.item() == data.sum().item()


def test_barriers_shuffles_and_atomics_make_a_sum(module):
    check_sum(module)


def test_votes_cover_a_warp_or_the_block(module):
    out = torch.zeros(6, 2, 32, dtype=torch.int32)
    module.launch("votes", 1, 96, [out.data_ptr()])
    by_warp = torch.tensor([[0, 1], [1, 0], [3, 35], [1, 1], [0, 0], [39, 7]])
    assert (out == by_warp[..., None]).all()


def test_maths_functions(module):
    data = torch.full([7], 2.5)
    module.launch("maths", 1, 1, [data.data_ptr(), 3 << 40])
    assert data.tolist() == pytest.approx([2.5, 2.5, 2, -0.5, 8, 1, 3])


def test_shared_memory_starts_poisoned_in_every_block(module):
    out = torch.zeros(3)
    module.launch("unwritten", 3, 1, [out.data_ptr()])
    assert out[0].isnan() and out[1] > 1e38 and out[2] < -1e38


@pytest.mark.parametrize("distance", [-32, -1, 1, 32])
def test_a_missing_barrier_changes_the_result(module, distance):
    out = torch.ones(2, 64)
    module.launch("racing", 2, 64, [out.data_ptr(), distance])
    assert (out != 1).any()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("two_barriers", "different barriers, on lines"),
        ("half_a_warp", "part of warp 0 returned"),
        ("absent_lane", "reads lane 16"),
        ("deadlock", "lanes that never arrive"),
        ("global_write", "takes 2 arguments"),
    ],
)
def test_a_fault_fails_its_launch_only(module, kernel, message):
    with pytest.raises(BackendError, match=message):
        module.launch(kernel, 1, 64, [])
    check_sum(module)


def test_a_narrow_parameter_is_refused():
    with pytest.raises(RuntimeError, match="8 bytes wide"):
        emulated_module('extern "C" __global__ void narrow(int size) {}', "bindings")


def test_the_sanitizer_catches_overruns_and_nothing_else(module):
    # A report ends its process. Forking for each launch saves importing torch again.
    script = """
import os
from tests.runtime.test_emulator import *
module, data = emulated_module(SOURCE, "bindings"), torch.zeros(100)
check_sum(module)
for kernel, index in [("global_write", 99), ("global_write", 100), ("global_write", -1), ("shared_read", 63),
                      ("shared_read", 64), ("vector_read", 4), ("vector_read", 2)]:
    if not os.fork():
        module.launch(kernel, 1, 1, [data.data_ptr(), index])
        os._exit(0)
    if os.wait()[1]:
        print(kernel, index, flush=True)
"""
    environment = asan_environment()
    environment["ASAN_OPTIONS"] += ":symbolize=0"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    caught = ["global_write 100", "global_write -1", "shared_read 64", "vector_read 2"]
    assert done.stdout.splitlines() == caught, done.stderr
    for report in ("heap-buffer-overflow", "global-buffer-overflow", "misaligned address"):
        assert report in done.stderr


@pytest.mark.parametrize(("setting", "outcome"), [("", pytest.skip), ("1", pytest.fail)], ids=["user", "ci"])
def test_ci_turns_a_skip_into_a_failure(monkeypatch, setting, outcome):
    monkeypatch.setenv("PDELANG_REQUIRE_ALL", setting)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        require(False, "a tool is missing")
    assert raised.type is outcome.Exception
