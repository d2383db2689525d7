"""Generated kernels and their symbolic adjoints, against the reference interpreter and autograd."""

import copy
import math
import pickle

import pytest
import torch
from torch.testing import assert_close

import pdelang
from pdelang.codegen.dialect import Dialect
from pdelang.codegen.sweeps import plan_flow
from tests.flows.layers import layer

TRAINED_TV = "metric G = diagonal; param e = 0.5; time 0.07; steps 7; du/dt = tv(G, e)"
CASES = {
    "tv": ("M2", TRAINED_TV, (8, 19, 35)),
    "periodic": ("M2", "boundary periodic; time 0.2; du/dt = mcf(diagonal(1, inf, 2), 0.3)", (8, 17, 33)),
    "fixed field": (
        "R2",
        "boundary reflect; spacing [2, 1]; param a; let f = u^2; steps 3; "
        "du/dt = perona_malik(isotropic(2), 0.5) + a*(f - u)",
        (37, 16),
    ),
    "line": ("R1", "boundary zero; u = d_x(d_x(abs(d_x(u)))) + u", (300,)),
    "volume": ("R3", "boundary periodic; time 0.1; du/dt = tv(isotropic(1), 0.5)", (9, 7, 18)),
    "M3": ("M3", "param e = 0.5; time 0.04; steps 2; du/dt = tv(diagonal(1, 2, 3), e)", (12, 4, 3, 5)),
    "gauge": (
        "M2",
        "time 0.05; du/dt = tv(diagonal(1, 2, 3), 0.5, frame = gauge(0.5, 0.1), coherence = 2)",
        (8, 9, 18),
    ),
    "named terms": (
        "T2",
        "vector c = invariant; param a = 0.2; steps 3; du/dt = convection(c) + a*laplacian(u, isotropic(1))",
        (9, 11),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_the_reference(case, kernels, interpreter):
    space, body, shape = CASES[case]
    model = layer(space, body, 2)
    u, grad = torch.randn(2, 1 + (case == "fixed field"), 2, *shape, dtype=torch.float64)
    assert_close(kernels.run(model, u, grad), interpreter.run(model, u, grad), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", ["tv", "periodic", "volume"])
@pytest.mark.parametrize("extent", [1, 2, 31])
def test_thin_images_and_bands(case, extent, kernels, interpreter):
    space, body, shape = CASES[case]
    model = layer(space, body)
    u, grad = torch.randn(2, 1, 1, shape[0] if space == "M2" else extent, extent, 2, dtype=torch.float64)
    assert_close(kernels.run(model, u, grad), interpreter.run(model, u, grad), rtol=1e-9, atol=1e-9)


def test_float32(kernels, interpreter):
    model = layer("M2", TRAINED_TV).float()
    u, grad = torch.randn(2, 1, 1, 8, 20, 21)
    assert_close(kernels.run(model, u, grad), interpreter.run(model, u, grad), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["tv", "periodic", "fixed field", "M3"])
def test_gradcheck(case):
    space, body, shape = CASES[case]
    model = layer(space, body, 2)
    names, values = zip(*[("", torch.randn(1, 2, *shape).double()), *model.named_parameters()], strict=True)

    def run(u, *parameters):
        return torch.func.functional_call(model, dict(zip(names[1:], parameters, strict=True)), (u,))

    assert torch.autograd.gradcheck(run, [v.detach().requires_grad_() for v in values], fast_mode=True)


@pytest.mark.parametrize("steps", [1, 2, 9, 10, 400])
def test_training_keeps_the_square_root_of_the_states(steps, interpreter):
    model = layer("R2", f"time {steps / 100}; steps {steps}; du/dt = sin(u)")
    u, sizes = torch.randn(1, 1, 5, 4, dtype=torch.float64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        out = model(u)
    assert sum(sizes) <= math.ceil(math.sqrt(steps)) * u.numel()
    assert_close(torch.autograd.grad(out.sum(), u)[0], interpreter.run(model, u, torch.ones_like(u))[1])


def test_inference_allocates_the_same_for_any_number_of_steps():
    def allocated(steps):
        model, u = (
            layer("R2", f"time {steps / 100}; steps {steps}; du/dt = sin(u)"),
            torch.randn(1, 1, 64, 64),
        )
        with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
            model(u.double())
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    assert 0 < allocated(400) == allocated(10)


def test_a_step_and_its_adjoint_are_one_cuda_kernel_each():
    (step,) = layer("M2", TRAINED_TV.replace("diagonal", "diagonal(1, 1, 10)")).program.steps
    sweeps = plan_flow(step.primitive, Dialect("cuda", "float32")).sweeps(("forward", "backward"))
    assert [(bool(sweep.block), len(sweep.fields)) for sweep in sweeps] == [(True, 1), (True, 2)]


def test_it_is_an_ordinary_module():
    model, u = layer("M2", TRAINED_TV, 2), torch.randn(2, 2, 8, 5, 6, dtype=torch.float64)
    expected = model(u)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    exported = torch.export.export(model, (u,)).module()
    for other in (compiled, exported, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_close(other(u), expected)
    assert_close(*(torch.autograd.grad(m(u).square().sum(), model.G) for m in (model, compiled)))
    assert_close(torch.func.vmap(model)(u[:, None])[:, 0], expected)
    assert torch.autograd.gradgradcheck(model, u[:1].requires_grad_(), fast_mode=True)
    model(u[:0]).sum().backward()
    assert not model.G.grad.any()
    assert copy.deepcopy(model).to("meta")(u.to("meta")).shape == u.shape


def test_fields_of_different_sizes_are_refused():
    model = layer("R2", "let f = 2*u; pool(max); du/dt = laplacian(u, isotropic(1)) + f")
    with pytest.raises(pdelang.Error, match="like the first"):
        model(torch.zeros(1, 1, 8, 8, dtype=torch.float64))
