"""What only a real GPU can show."""

import copy
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch.testing import assert_close

import pdelang
from tests.conftest import backend_named, deterministic
from tests.emulator import LOADERS
from tests.layers.cases import layer_of
from tests.native import table

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(params=LOADERS)
def loader(request):
    with backend_named(request.param).active():
        yield request.param


@pytest.fixture
def layer():
    return pdelang.builtin("m2").CDE(4, 4).cuda()


def results(layer, u, grad):
    u = u.detach().requires_grad_()
    out = layer(u)
    return [out.detach(), *torch.autograd.grad(out, [u, *layer.parameters()], grad)]


@pdelang.backend("auto")
def assert_matches_the_cpu(found, layer, u, grad):
    expected = results(copy.deepcopy(layer).cpu().double(), u.cpu().double(), grad.cpu().double())
    for one, other in zip(found, expected, strict=True):
        # A near tie may go either way in float32, which moves a few gradients.
        assert (one.cpu() - other).norm() <= 2e-2 * other.norm()
    assert_close(found[0].cpu().double(), expected[0], rtol=0, atol=1e-4)


def test_a_side_stream_keeps_its_order(loader, layer):
    u, grad = torch.zeros(2, 2, 4, 8, 40, 50, device="cuda")
    results(layer, u, grad)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would now run ahead, and read zeros.
        torch.cuda._sleep(200_000_000)
        found = results(layer, u.normal_(), grad.normal_())
    torch.cuda.synchronize()
    assert_matches_the_cpu(found, layer, u, grad)


def test_graph_capture_of_forward_and_backward(loader, layer):
    u, grad = torch.randn(2, 2, 4, 8, 40, 50, device="cuda")
    with torch.cuda.stream(warming := torch.cuda.Stream()):
        results(layer, u, grad)
    warming.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = results(layer, u, grad)
    with torch.no_grad():
        u.normal_(), layer.c.normal_(), layer.Gd.mul_(0.8)
    graph.replay()
    assert_matches_the_cpu(found, layer, u, grad)


def test_backward_runs_on_autograds_thread_and_nothing_waits_for_the_device(loader, layer):
    u, grad = torch.randn(2, 2, 4, 8, 40, 50, device="cuda")
    threads = []
    layer.c.register_hook(lambda _: threads.append(threading.get_ident()))
    results(layer, u, grad)
    torch.cuda._sleep(2_000_000_000)
    (asleep := torch.cuda.Event()).record()
    found = results(layer, u, grad)
    assert not asleep.query()
    assert threads and threading.get_ident() not in threads
    assert_matches_the_cpu(found, layer, u, grad)


@pytest.mark.parametrize("name", table.SHAPES)
def test_every_kind_of_layer_can_be_captured_and_repeats_exactly(loader, name):
    """Capture fails on any launch that waits for the host, or that goes to another stream."""
    layer, u = table.layer_named(name), table.field_for(name)
    with deterministic():
        with torch.cuda.stream(warming := torch.cuda.Stream()):
            table.results(layer, u)
        warming.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = table.results(layer, u)
        u.normal_()
        graph.replay()
        assert_close(found, table.results(layer, u), rtol=0, atol=0)
    with pdelang.backend("reference"):
        table.assert_alike(found, table.results(layer, u))


def test_the_steps_that_torch_runs_and_the_measurement():
    body = "cake_lift(); convolve(3, 4); pool(max); convolve(5); resample(size = [9, 11]); project(mean)"
    layer = layer_of(f"{body}; lift(3)").cuda()
    u = torch.randn(2, 2, 21, 24, dtype=torch.float64, device="cuda")
    grad = torch.randn_like(layer(u))
    assert_matches_the_cpu(results(layer, u, grad), layer, u, grad)
    m2 = pdelang.builtin("m2")
    model = torch.nn.Sequential(m2.Lift(2, 4), m2.CDE(4, 4), m2.Project(4)).cuda()
    assert pdelang.equivariance_error(model, torch.randn(1, 2, 48, 56, device="cuda")).exact <= 1e-5


@pytest.mark.parametrize(
    "shape", [(1, 1, 8, 16400, 16400), (65, 1, 8, 2048, 2048)], ids=["in a channel", "in a batch"]
)
def test_more_than_two_billion_elements(shape, tmp_path_factory):
    filelock = pytest.importorskip("filelock")
    if torch.cuda.get_device_properties(0).total_memory < 75e9:
        pytest.skip("needs 75 GB on the GPU")
    body = (
        "vector c = invariant; metric G = diagonal; window 5; "
        "du/dt = convection(c) + dilation(G); mix(1); project(max)"
    )
    layer = layer_of(body, channels=1, dtype=torch.float32).cuda()
    # One at a time, across pytest's workers.
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "large.lock"):
        u = torch.randn(shape, device="cuda")
        assert u.numel() > 2**31
        grad = torch.zeros_like(u[:, :, 0])
        grad[-1, :, -40:, -40:].normal_()
        found = results(layer, u, grad)
        small = results(layer, u[-1:, ..., -64:, -64:], grad[-1:, ..., -64:, -64:])
        corners = [one[-1:, ..., -48:, -48:].cpu() for one in (*found[:2], *small[:2])]
        del u, grad, found[:2]
        torch.cuda.empty_cache()
    assert_close(corners[:2], corners[2:])
    assert_close(found, small[2:], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", LOADERS)
def test_a_clean_exit(name):
    backend_named(name)
    program = (
        "import pdelang, torch; layer = pdelang.builtin('m2').CDE(4, 4).cuda(); "
        "layer(torch.randn(2, 4, 8, 9, 9, device='cuda')).square().sum().backward(); "
        "print(bool(layer.c.grad.any()))"
    )
    environment = {**os.environ, "PDELANG_CUDA_LOADER": name}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
