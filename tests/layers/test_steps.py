"""The steps around a PDE, against stock torch."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.conftest import backend_named
from tests.layers.cases import layer_of

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def expected_from(function, u, grad, parameters):
    u = u.double().requires_grad_()
    parameters = [parameter.detach().cpu().double().requires_grad_() for parameter in parameters]
    out = function(u, *parameters)
    return [out, *torch.autograd.grad(out, [u, *parameters], grad.double(), materialize_grads=True)]


def assert_all_close(found, expected, tolerance=2e-5):
    tolerance = tolerance if found[0].dtype == torch.float32 else 1e-10
    for one, other in zip(found, expected, strict=True):
        assert_close(one.double(), other, rtol=0, atol=tolerance * max(1, other.abs().max().item()))


def mixed(u, weight):
    return torch.einsum("oi,bi...->bo...", weight, u)


@DTYPES
@pytest.mark.parametrize(
    ("inputs", "outputs", "bias"), [(1, 1, False), (3, 19, True), (32, 32, False), (40, 2, True)]
)
def test_mix(inputs, outputs, bias, dtype, kernels):
    layer = layer_of(
        f"mix({outputs}, bias = {str(bias).lower()})", "R1", channels=inputs, group="T(1)", dtype=dtype
    )
    for width in (1, 37, 2500):
        u, grad = torch.randn(2, inputs, width, dtype=dtype), torch.randn(2, outputs, width, dtype=dtype)
        expected = expected_from(
            lambda u, w, *b: mixed(u, w) + (b[0][:, None] if b else 0), u, grad, layer.parameters()
        )
        assert_all_close(kernels.run(layer, u, grad), expected)


@DTYPES
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 3), (10, 16), (17, 5)])
def test_mix_and_batchnorm_match_the_stock_modules(inputs, outputs, dtype, kernels):
    layer = layer_of(f"mix({outputs}); batchnorm()", channels=inputs, dtype=dtype)
    assert type(layer.batchnorm) is nn.BatchNorm3d
    for parameter in layer.batchnorm.parameters():
        nn.init.normal_(parameter)
    stock = nn.Sequential(nn.Conv3d(inputs, outputs, 1, bias=False), copy.deepcopy(layer.batchnorm)).double()
    stock[0].weight.data = layer.mix.weight.detach().double()[..., None, None, None].clone()
    for training, size in [(True, 1), (True, 19), (False, 5)]:
        u = 3 + torch.randn(2, inputs, 8, size, size, dtype=dtype)
        grad = torch.randn(2, outputs, 8, size, size, dtype=dtype)
        expected = backend_named("reference").run(stock.train(training), u.double(), grad.double())
        expected[2] = expected[2].flatten(1)
        assert_all_close(kernels.run(layer.train(training), u, grad), expected, 1e-4)
        assert_close(
            layer.batchnorm.state_dict(), stock[1].state_dict(), check_dtype=False, check_device=False
        )


@DTYPES
def test_a_large_batchnorm_matches_the_stock_module(dtype, kernels, monkeypatch):
    monkeypatch.setattr("pdelang.nn.norm.SMALLEST_GENERATED", 100)
    layer = layer_of("batchnorm()", channels=3, dtype=dtype)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    stock = copy.deepcopy(layer.batchnorm).double()
    for training in (True, True, False):
        u, grad = 30 + torch.randn(2, 3, 8, 17, 19, dtype=dtype), torch.randn(2, 3, 8, 17, 19, dtype=dtype)
        expected = backend_named("reference").run(stock.train(training), u.double(), grad.double())
        assert_all_close(kernels.run(layer.train(training), u, grad), expected)
        assert_close(layer.batchnorm.state_dict(), stock.state_dict(), check_dtype=False, check_device=False)
    with kernels.active():
        assert "_Kernels" in copy.deepcopy(layer).train()(u.to(kernels.device)).grad_fn.name()


@pytest.mark.parametrize("trouble", ["offset", "outlier", "cancelling", "constant"])
def test_fused_statistics_stay_accurate(trouble, kernels):
    layer = layer_of("mix(2); batchnorm()", dtype=torch.float32)
    layer.mix.weight.data = torch.tensor([[1.0, -1.0], [0.5, 0.25]])
    u = torch.randn(2, 2, 8, 24, 24)
    if trouble == "offset":
        u += 1000
    elif trouble == "outlier":
        u[0, :, 0, 0, 0] = torch.tensor([1e6, -1e6])
    elif trouble == "cancelling":
        u += 3000 * torch.randn(2, 1, 8, 24, 24)
    else:
        u[:] = 7
    exact = mixed(u.double(), layer.mix.weight.detach().double())
    assert_close(
        kernels.run(layer, u).double(),
        nn.functional.batch_norm(exact, None, None, training=True),
        rtol=1e-4,
        atol=2e-3,
    )
    assert_close(
        layer.batchnorm.running_var.cpu().double(), 0.9 + 0.1 * exact.var((0, 2, 3, 4)), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("training", [True, False])
def test_mixing_over_a_pdes_result_gives_the_stock_answer(training, kernels, interpreter):
    body = "vector c = invariant; du/dt = convection(c); mix(19); batchnorm()"
    layer = layer_of(body, "R1", "T(1)", channels=19, dtype=torch.float32).train(training)
    u = torch.randn(2, 19, 1037)
    before, expected = u.clone(), interpreter.run(copy.deepcopy(layer), u)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as trace:
        found = kernels.run(layer, u)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert torch.equal(u, before)
    if kernels.name == "cpu":
        assert sum(event.self_cpu_memory_usage == u.nbytes for event in trace.events()) == 1
    grad = torch.randn_like(u)
    expected = interpreter.run(copy.deepcopy(layer), u, grad)
    with kernels.active():
        u = u.to(kernels.device).requires_grad_()
        out = layer(u)
        for retained in (True, True, False):
            found = torch.autograd.grad(out, [u, *layer.parameters()], grad.to(u), retain_graph=retained)
            assert_close([out, *found], expected, rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.parametrize("training", [True, False])
def test_hooks_see_the_unfused_fields(training):
    layer = layer_of("mix(3); batchnorm()").train(training)
    u, seen = torch.randn(2, 2, 8, 4, 4, dtype=torch.float64), []
    expected = copy.deepcopy(layer)(u)
    layer.batchnorm.register_forward_hook(lambda module, inputs, output: seen.append(inputs[0]))
    assert_close(layer(u), expected)
    assert_close(seen, [mixed(u, layer.mix.weight)])


@DTYPES
@pytest.mark.parametrize("reduction", ["max", "min", "sum", "mean"])
def test_project(reduction, dtype, backend):
    layer = layer_of(f"project({reduction})", "M2(orientations = 5)", dtype=dtype)
    stock = getattr(torch, {"max": "amax", "min": "amin"}.get(reduction, reduction))
    for size in (1, 47):
        u, grad = torch.randn(2, 2, 5, size, 49, dtype=dtype), torch.randn(2, 2, size, 49, dtype=dtype)
        assert_all_close(backend.run(layer, u, grad), expected_from(lambda u: stock(u, 2), u, grad, []))


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_project_gives_ties_to_the_lowest_index_and_passes_nan_on(reduction, backend):
    u = torch.zeros(1, 2, 5, 3, 7)
    u[:, :, [1, 3]] = 1 if reduction == "max" else -1
    u[0, 1, 2, 0, 0] = math.nan
    layer = layer_of(f"project({reduction})", "M2(orientations = 5)")
    out, grad_u = backend.run(layer, u, torch.ones(1, 2, 3, 7))
    assert grad_u[0, 0].sum((1, 2)).tolist() == [0, 21, 0, 0, 0]
    assert out.isnan().nonzero().tolist() == [[0, 1, 0, 0]]


POINTWISE = {
    "sqrt(max(u, 0)) + max(u, 0)^(a - 1)": lambda u, a: u.relu().sqrt() + u.relu() ** (a - 1),
    "max(u, 0) + a*min(u, 0)": lambda u, a: u.relu() + a * u.clamp(max=0),
    "tanh(a*u) * sin(u) - cos(u)/(2 + exp(-u))": lambda u, a: (
        (a * u).tanh() * u.sin() - u.cos() / (2 + (-u).exp())
    ),
    "sign(u)*abs(u)^a + log(sqrt(1 + u^2))": lambda u, a: u.sign() * u.abs() ** a + (1 + u**2).sqrt().log(),
    "atan(u)^3 - tan(a/(2 + u^2)) - -u": lambda u, a: u.atan() ** 3 - (a / (2 + u**2)).tan() + u,
}


@DTYPES
@pytest.mark.parametrize("expression", POINTWISE)
def test_pointwise(expression, dtype, backend):
    layer = layer_of(f"param a = uniform(1.1, 1.9); u = {expression}", "R2", dtype=dtype)
    for size in (1, 53):
        u, grad = torch.randn(2, 3, 2, size, 41, dtype=dtype)
        expected = expected_from(lambda u, a: POINTWISE[expression](u, a[:, None, None]), u, grad, [layer.a])
        assert_all_close(backend.run(layer, u, grad), expected)


def test_named_terms_and_fields_in_an_expression(kernels):
    settings = "metric G = isotropic(0.8); window 3"
    layer = layer_of(f"{settings}; param g = 0.3; let v = erosion(G); u = g*dilation(G) + (1 - g)*v*u", "R2")
    dilation, erosion = (layer_of(f"{settings}; du/dt = {term}(G)", "R2") for term in ("dilation", "erosion"))
    u, grad = torch.randn(2, 2, 2, 9, 11, dtype=torch.float64)
    expected = expected_from(
        lambda u, g: torch.lerp(erosion(u) * u, dilation(u), g[:, None, None]), u, grad, [layer.g]
    )
    assert_all_close(kernels.run(layer, u, grad), expected)


@pytest.mark.parametrize(
    ("boundary", "mode"),
    [("edge", "replicate"), ("zero", "zeros"), ("periodic", "circular"), ("reflect", "reflect")],
)
def test_a_lift_under_translations_is_a_convolution(boundary, mode):
    layer = layer_of(f"boundary {boundary}; lift(4, size = 5)", "R2", "T(2)")
    stock = nn.Conv2d(2, 4, 5, padding=2, padding_mode=mode, bias=False)
    stock.weight = layer.lift.weight
    u = torch.randn(2, 2, 6, 9, dtype=torch.float64)
    assert_close(layer(u), stock(u))


def test_a_lift_has_one_coefficient_per_sample_and_works_on_any_size():
    layer = layer_of("lift(4)")
    assert list(layer.state_dict()) == ["lift.weight"] and layer.lift.weight.shape == (4, 2, 7, 7)
    assert layer(torch.ones(1, 2, 1, 2, dtype=torch.float64)).shape == (1, 4, 8, 1, 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("training", [True, False])
def test_a_large_batch_norm_in_half_precision(dtype, training):
    layer = layer_of("batchnorm()", dtype=dtype).train(training)
    u = torch.randn(1, 2, 8, 256, 256).to(dtype)
    assert_close(layer(u), torch.nn.BatchNorm3d(2).to(dtype).train(training)(u))
