"""Both loaders, on the GPU where there is one and on the emulator otherwise."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pdelang.errors import BackendError
from pdelang.runtime.cuda import loader as loaders
from pdelang.runtime.cuda.module import CudaModule
from tests.emulator import LOADERS, emulated_module, require_loader, stand_in

SOURCE = """
extern "C" __global__ void affine(float* data, double scale, long long size, double shift) {
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) data[i] = data[i] * scale + shift;
}
extern "C" __global__ void echo(long long* integer, long long whole, double* real, double fraction) {
    *integer = whole;
    *real = fraction;
}
extern "C" __global__ void nothing() {}
"""
SIZE = 1000
HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda:0" if HAS_GPU else "cpu"
pytestmark = pytest.mark.cuda
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture(params=LOADERS)
def loader(request):
    require_loader(request.param)
    return request.param


def load(loader):
    return CudaModule(SOURCE, 0, loader=loader) if HAS_GPU else emulated_module(SOURCE, loader)


def double_and_add_one(module, data):
    module.launch("affine", -(-SIZE // 128), 128, [data.data_ptr(), 2.0, SIZE, 1.0])


def zeros():
    return torch.zeros(SIZE, device=DEVICE)


def run_python(script):
    prelude = "import sys\nfrom tests.runtime.test_loaders import *\n"
    checkout = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, "-c", prelude + script], cwd=checkout, capture_output=True, text=True
    )


def test_a_kernel_runs_over_its_grid(loader):
    data = torch.arange(SIZE + 5.0, device=DEVICE)
    expected = torch.cat([data[:SIZE] * 2 + 1, data[SIZE:]])
    double_and_add_one(load(loader), data)
    assert torch.equal(data, expected)


def test_arguments_keep_all_64_bits(loader):
    module = load(loader)
    integer = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    real = torch.zeros(1, dtype=torch.float64, device=DEVICE)
    for whole, fraction in [(2**62 + 1, 0.1), (-(2**40) - 1, -1e300)]:
        module.launch("echo", 1, 1, [integer.data_ptr(), whole, real.data_ptr(), fraction])
        assert (integer.item(), real.item()) == (whole, fraction)


def test_an_empty_grid_and_no_arguments_are_accepted(loader):
    module, data = load(loader), zeros()
    module.launch("nothing", 1, 1, [])
    module.launch("affine", 0, 128, [data.data_ptr(), 2.0, SIZE, 1.0])
    assert not data.any()


def test_threads_without_a_context_load_and_launch(loader):
    tensors = [zeros() for _ in range(4)]
    with ThreadPoolExecutor(1) as pool:
        module = pool.submit(load, loader).result()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda data: [double_and_add_one(module, data) for _ in range(20)], tensors))
    assert torch.stack(tensors).unique().tolist() == [2**20 - 1]


def test_autograd_launches_in_backward(loader):
    module = load(loader)
    leaf = zeros().requires_grad_()

    def hook(gradient):
        changed = gradient.contiguous().clone()
        double_and_add_one(module, changed)
        return changed

    leaf.register_hook(hook)
    leaf.sum().backward()
    assert leaf.grad.unique().tolist() == [3]


def test_failures_name_the_kernel_and_leave_the_module_usable(loader):
    module, data = load(loader), zeros()
    good = [data.data_ptr(), 2.0, SIZE, 1.0]
    for kernel, blocks, threads, arguments in [
        ("absent", 1, 1, []),
        ("affine", 1, 2048, good),
        ("affine", 2**40, 1, good),
        ("affine", 1, 1, good[:3]),
        ("affine", 1, 1, [data.data_ptr(), 2.0, 0.5, 1.0]),
        ("affine", 1, 1, [data.data_ptr(), 2.0, 2**63, 1.0]),
    ]:
        double_and_add_one(module, data)
        with pytest.raises(BackendError, match=f"kernel {kernel} did not launch"):
            module.launch(kernel, blocks, threads, arguments)
    assert data.unique().tolist() == [2**6 - 1]


def test_a_missing_device_is_an_error(loader):
    load(loader)  # installs the stand-in, where there is no GPU
    with pytest.raises(BackendError, match="invalid device"):
        CudaModule(SOURCE, 99, loader=loader)


def test_the_environment_chooses_the_loader(monkeypatch):
    for name in LOADERS:
        require_loader(name)
        load(name)
    monkeypatch.delenv("PDELANG_CUDA_LOADER", raising=False)
    assert loaders.available() == ["pycuda", "bindings"]
    assert CudaModule(SOURCE, 0).loader == "pycuda"
    monkeypatch.setenv("PDELANG_CUDA_LOADER", "bindings")
    assert CudaModule(SOURCE, 0).loader == "bindings"
    monkeypatch.setenv("PDELANG_CUDA_LOADER", "cupy")
    with pytest.raises(BackendError, match="pycuda or bindings, not 'cupy'"):
        CudaModule(SOURCE, 0)


def test_bindings_serves_without_pycuda(monkeypatch):
    require_loader("bindings")
    monkeypatch.delenv("PDELANG_CUDA_LOADER", raising=False)
    monkeypatch.setitem(sys.modules, "pdelang.runtime.cuda.pycuda_loader", None)
    assert loaders.available() == ["bindings"]
    assert loaders.preferred() == "bindings"
    with pytest.raises(BackendError, match="pip install pycuda"):
        loaders.open_loader("pycuda", 99)


def test_pycuda_alone_refuses_a_side_stream_and_exit_is_clean():
    require_loader("pycuda")
    done = run_python("""
sys.modules["pdelang.runtime.cuda.bindings_loader"] = None
data = zeros()
with ThreadPoolExecutor(1) as pool:
    module = pool.submit(load, "pycuda").result()
double_and_add_one(module, data)
assert data.unique().tolist() == [1]
module = CudaModule(SOURCE, 0, loader="pycuda", current_stream=lambda device_index: 0x1230)
with pytest.raises(BackendError, match="pip install cuda-bindings"):
    double_and_add_one(module, data)
""")
    assert done.returncode == 0, done.stderr
    assert "context" not in done.stderr


def test_the_driver_gets_the_devices_stream_and_contexts_balance(loader):
    require_loader("bindings")
    streams = {0: 0x1230, 1: 0}
    module, data = emulated_module(SOURCE, loader, device_index=1, current_stream=streams.get), zeros()
    double_and_add_one(module, data)
    assert stand_in().emulator_last_stream() == {"pycuda": None, "bindings": 1}[loader]
    streams[1] = 0x4560
    double_and_add_one(module, data)
    assert stand_in().emulator_last_stream() == 0x4560
    with pytest.raises(BackendError):
        module.launch("nothing", 1, 2048, [])
    assert stand_in().emulator_context_depth() == 0


@needs_gpu
def test_a_side_stream_keeps_its_order(loader):
    module, data, stream = load(loader), zeros(), torch.cuda.Stream()
    # Loading a kernel may synchronise, which would hide a launch on the wrong stream.
    with torch.cuda.stream(stream):
        double_and_add_one(module, data.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        double_and_add_one(module, data.fill_(5))
    torch.cuda.synchronize()
    assert data.unique().tolist() == [11]


@needs_gpu
@pytest.mark.parametrize("warm", [True, False], ids=["warm", "cold"])
def test_a_graph_captures_a_launch(loader, warm):
    module = load(loader)
    if warm:
        double_and_add_one(module, zeros())
    data, graph = zeros(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double_and_add_one(module, data)
    for _ in range(3):
        graph.replay()
    assert data.unique().tolist() == [7]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_another_device_may_be_current(loader):
    module, data = load(loader), zeros()
    with torch.cuda.device(1):
        double_and_add_one(module, data)
        assert torch.cuda.current_device() == 1
    assert data.unique().tolist() == [1]
