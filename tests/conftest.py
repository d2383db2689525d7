import contextlib
import functools
import os
from typing import NamedTuple

import pytest
import torch

import pdelang
from pdelang.runtime import rooms
from pdelang.runtime.backends import Engine
from pdelang.runtime.cuda.module import CudaModule
from tests.emulator import emulated_module, require_loader
from tests.emulator.build import ASAN_VARIABLE

# pytest's workers share the cores, and threads that spin would starve each other.
torch.set_num_threads(1)
os.environ["OMP_WAIT_POLICY"] = "passive"
if ASAN_VARIABLE in os.environ:
    # A kept room is larger than a kernel asks for, and would hide an overrun.
    rooms.MOST_KEPT = 0


class Backend(NamedTuple):
    """Where a test's layers run. CUDA source runs on the GPU where there is one, else on the emulator."""

    name: str
    device: str
    choice: object

    def run(self, layer, u, grad=None):
        """The output and, given `grad`, the gradients of the input and of each parameter, on the CPU."""
        layer.to(self.device)
        u = u.detach().to(self.device).requires_grad_(grad is not None)
        with self.active(), torch.set_grad_enabled(grad is not None):
            out = layer(u)
            if grad is None:
                return out.cpu()
            gradients = torch.autograd.grad(
                out, [u, *layer.parameters()], grad.to(self.device), materialize_grads=True
            )
        return [one.detach().cpu() for one in (out, *gradients)]

    @contextlib.contextmanager
    def active(self):
        # Three threads divide the tasks unevenly.
        torch.set_num_threads(3 if self.name == "cpu" else 1)
        try:
            with pdelang.backend(self.choice):
                yield
        finally:
            torch.set_num_threads(1)


@functools.cache
def backend_named(name):
    if name in ("cpu", "reference"):
        return Backend(name, "cpu", "auto" if name == "cpu" else name)
    require_loader(name)
    if torch.cuda.is_available():
        return Backend(
            name, "cuda", Engine("cuda", functools.partial(CudaModule, device_index=0, loader=name))
        )
    return Backend(name, "cpu", Engine("cuda", functools.partial(emulated_module, loader=name)))


def pytest_collection_modifyitems(items):
    for item in items:
        values = getattr(item, "callspec", None) and item.callspec.params.values()
        if any(isinstance(value, str) and value in ("pycuda", "bindings") for value in values or ()):
            item.add_marker(pytest.mark.cuda)


@pytest.fixture(params=["reference", "cpu", "pycuda", "bindings"])
def backend(request):
    return backend_named(request.param)


@pytest.fixture(params=["cpu", "bindings"])
def kernels(request):
    """Each target's generated kernels, once."""
    return backend_named(request.param)


@pytest.fixture
def interpreter():
    return backend_named("reference")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    # cuDNN's default keeps only 10 bits of a float32 product.
    torch.backends.cudnn.allow_tf32 = False


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
