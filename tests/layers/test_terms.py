from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pdelang
from tests.conftest import deterministic
from tests.layers.cases import CASES, TERMS, Case, layer_of

REFERENCE = sorted((Path(__file__).parents[1] / "reference").glob("*.npz"))
EXTENTS = {
    1: [(1,), (2,), (37,), (2100,)],
    2: [(1, 1), (2, 3), (7, 10), (1, 45), (35, 68), (67, 131)],
    3: [(1, 1, 1), (3, 2, 5), (18, 19, 36), (5, 3, 67)],
}


def close(found, expected, tolerance):
    """Within `tolerance` of the largest expected value."""
    for one, other in zip(found, expected, strict=True):
        scale = max(other.abs().max().item(), 1) if other.numel() else 1
        assert_close(one.double(), other.double(), rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("file", REFERENCE, ids=lambda file: file.stem)
def test_reference_values(file, dtype, backend):
    case = dict(np.load(file))
    layer = pdelang.loads(str(case.pop("spec"))).Case(2).to(dtype)
    case = {name: torch.from_numpy(value) for name, value in case.items()}
    layer.load_state_dict({"p": case["p"]})
    found = backend.run(layer, case["u"].to(dtype), case["grad_out"].to(dtype))
    close(found, [case["out"], case["grad_u"], case["grad_p"]], 1e-11 if dtype == torch.float64 else 5e-6)


def test_all_reference_values_are_there():
    assert len(REFERENCE) == 8


@pytest.mark.parametrize("case", CASES, ids=str)
def test_interpreter_follows_the_definitions(case, interpreter):
    layer = case.layer()
    for extents in EXTENTS[case.dimensions][:3]:
        u = torch.randn(case.shape(extents), dtype=torch.float64)
        close([interpreter.run(layer, u)], [case.answer(u, layer.p)], 1e-11)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_kernels_follow_the_interpreter(case, dtype, kernels, interpreter):
    layer = case.layer(dtype)
    tolerance = 1e-11 if dtype == torch.float64 else 2e-5
    for number, extents in enumerate(EXTENTS[case.dimensions]):
        if number == 5 and case.orientations and case.window > 3:
            continue
        u, grad = torch.randn(2, *case.shape(extents, batch=2 if number < 3 else 1), dtype=dtype)
        expected = interpreter.run(layer, u, grad)
        found = kernels.run(layer, u, grad)
        close(found, expected, tolerance)
        assert torch.equal(kernels.run(layer, u), found[0])
        if kernels.name != "cpu" and case.term in ("dilation", "erosion", "ball") and number < 5:
            with deterministic():
                close(kernels.run(layer, u, grad)[:2], expected[:2], tolerance)


@pytest.mark.parametrize("term", TERMS)
def test_gradcheck(term, backend):
    layer = Case(term, 2, 4, "reflect", 3).layer().to(backend.device)
    u = torch.randn(1, 2, 4, 3, 4, dtype=torch.float64, device=backend.device, requires_grad=True)

    def apply(u, p):
        return torch.func.functional_call(layer, {"p": p}, (u,))

    with backend.active():
        assert torch.autograd.gradcheck(apply, (u, layer.p), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("term", ["convection", "dilation", "soft"])
def test_more_threads_than_channels(term, interpreter):
    case = Case(term, 2, 4, "reflect", 3)
    layer = case.layer()
    u, grad = torch.randn(2, *case.shape((70, 131)), dtype=torch.float64)
    expected = interpreter.run(layer, u, grad)
    torch.set_num_threads(7)
    try:
        out = layer(u.requires_grad_())
        close([out, *torch.autograd.grad(out, [u, layer.p], grad)], expected, 1e-11)
    finally:
        torch.set_num_threads(1)


SPLIT = (
    "vector c = invariant; param a = uniform(0.6, 1); metric G = diagonal(a, 2*a, 1); metric H = diagonal; "
    "window 3; time 2; steps 3; "
    "du/dt = diffusion(G) + dilation(H) + convection(c) + erosion(G, semiring = log(2)) + erosion(H)"
)


def test_rounds_repeat_the_terms_in_order(interpreter):
    whole = layer_of(SPLIT)
    one_round = layer_of(SPLIT.replace("time 2; steps 3", "time 2/3"))
    one_round.load_state_dict(whole.state_dict())
    u = torch.randn(1, 2, 8, 6, 7, dtype=torch.float64)
    assert_close(interpreter.run(whole, u), interpreter.run(torch.nn.Sequential(*[one_round] * 3), u))


@pytest.mark.parametrize("frozen", ["", "input", "parameters"])
def test_split_terms_share_parameters(frozen, kernels, interpreter):
    layer = layer_of(SPLIT).requires_grad_(frozen != "parameters")
    u, grad = torch.randn(2, 2, 2, 8, 9, 11, dtype=torch.float64)
    results = []
    for backend in (kernels, interpreter):
        layer.to(backend.device)
        start = u.to(backend.device, copy=True).requires_grad_(frozen != "input")
        with backend.active():
            out = layer(start)
        wanted = [one for one in (start, *layer.parameters()) if one.requires_grad]
        results.append([one.cpu() for one in (out, *torch.autograd.grad(out, wanted, grad.to(out.device)))])
    close(*results, 1e-11)


@pytest.mark.parametrize("input_gradient", [True, False])
def test_every_way_to_share_a_chain_of_terms_between_threads(input_gradient, interpreter):
    body = "vector c = invariant; metric G = diagonal; window 3; steps 2"
    layer = layer_of(f"{body}; du/dt = convection(c) + dilation(G) + diffusion(G)", "M2(orientations = 4)")
    u, grad = torch.randn(2, 1, 2, 4, 70, 130, dtype=torch.float64)
    out, *gradients = interpreter.run(layer, u, grad)
    wanted = [u.requires_grad_(input_gradient), *layer.parameters()][not input_gradient :]
    try:
        # Whole channels, then tiles in the forward pass only, and then in both.
        for threads in (1, 2, 3, 5):
            torch.set_num_threads(threads)
            found = layer(u)
            close(
                [found, *torch.autograd.grad(found, wanted, grad)], [out, *gradients[-len(wanted) :]], 1e-11
            )
    finally:
        torch.set_num_threads(1)


def test_a_huge_gradient_does_not_overflow_in_the_log_semiring(kernels, interpreter):
    layer = Case("soft", 2, 8, "edge").layer(torch.float32)
    u, grad = torch.randn(2, 1, 2, 8, 9, 20)
    u[..., 0, 0] = -14
    close(kernels.run(layer, u, 1e25 * grad), interpreter.run(layer, u, 1e25 * grad), 1e-4)


@pytest.mark.parametrize("boundary", ["edge", "reflect", "zero"])
def test_a_large_channel_goes_slab_by_slab(boundary, interpreter):
    body = f"vector c = invariant; metric G = diagonal; window 5; boundary {boundary}"
    terms = "convection(c) + diffusion(G) + erosion(G)"
    layer = layer_of(f"{body}; du/dt = {terms}", "M2(orientations = 2)", channels=1)
    layer.c.data[:] = torch.tensor([[70.3, 1.2, 0.4]])
    # The last slab is a single row.
    u, grad = torch.randn(2, 1, 1, 2, 4 * 56 + 1, 300, dtype=torch.float64)
    expected = interpreter.run(layer, u, grad)
    close(
        [layer(u.requires_grad_()), *torch.autograd.grad(layer(u), [u, *layer.parameters()], grad)],
        expected,
        1e-11,
    )
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
        out = layer(u.repeat(1, 1, 1, 20, 1))
    assert sum(event.self_cpu_memory_usage >= out.nbytes for event in profile.events()) == 2
