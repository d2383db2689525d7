import math

import pytest
import torch
from torch.testing import assert_close

from tests.conftest import deterministic
from tests.layers.cases import BOUNDARIES, TERMS, Case, layer_of

M2_TERMS = [Case(term, 2, 8, "edge") for term in TERMS]


def filled(layer, value):
    with torch.no_grad():
        layer.p.copy_(torch.as_tensor(value, dtype=layer.p.dtype))
    return layer


@pytest.mark.parametrize("case", M2_TERMS, ids=str)
def test_a_constant_maps_to_itself(case, backend):
    u = torch.full(case.shape((9, 20)), -2.5)
    assert_close(backend.run(case.layer(torch.float32), u), u, rtol=0, atol=3e-6)


@pytest.mark.parametrize("case", M2_TERMS, ids=str)
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_special_values_reach_exactly_the_points_that_read_them(case, special, kernels, interpreter):
    layer = case.layer(torch.float32)
    u = torch.randn(case.shape((40, 70)))
    u[0, 0, 3, 8, 63] = u[0, 1, 0, 0, 0] = u[0, 1, 7, 31, 32] = special
    found = kernels.run(layer, u)
    assert_close(found, interpreter.run(layer, u), equal_nan=True)
    if math.isnan(special):
        assert 3 <= found.isnan().sum() <= 3 * 105


def test_a_nan_is_not_pruned_away(backend):
    layer = filled(Case("dilation", 2, 8, "edge").layer(torch.float32), 30)
    u = torch.randn(1, 2, 8, 12, 20)
    u[0, 0, 3, 6, 9] = math.nan
    assert backend.run(layer, u).isnan().sum() == 105


@pytest.mark.parametrize(
    ("term", "value"), [("ball", 30), ("dilation", 1e20), ("soft", 1e30), ("heat", 1e3), ("convection", 0)]
)
def test_absent_taps_are_absent_whatever_they_hold(term, value, backend):
    layer = filled(Case(term, 2, 8, "edge").layer(torch.float32), value)
    u = torch.randn(1, 2, 8, 6, 18)
    u[0, 0, 1, 2, 3], u[0, 0, 5, 4, 9], u[0, 1, 2, 0, 0] = math.nan, math.inf, -math.inf
    assert_close(backend.run(layer, u), u, equal_nan=True)


@pytest.mark.parametrize("case", M2_TERMS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_any_parameters_give_finite_results(case, dtype, backend):
    layer = case.layer(dtype)
    u, grad = torch.randn(2, *case.shape((5, 6)), dtype=dtype)
    huge = torch.finfo(dtype).max / 10
    for value in (0, 1e-30, -1e3, 1e12, huge, [0, huge, 1], [-huge, 0, 1e-3]):
        assert all(one.isfinite().all() for one in backend.run(filled(layer, value), u, grad)), value


@pytest.mark.parametrize("alpha", [1.0001, 1.01, 50])
def test_any_alpha_gives_finite_results(alpha, backend):
    layer = layer_of(
        f"metric p = diagonal; window 5; time 0.3; du/dt = dilation(p, alpha = {alpha})", dtype=torch.float32
    )
    u, grad = torch.randn(2, 1, 2, 8, 5, 6)
    for value in (0, 0.2, 1, 40):
        assert all(one.isfinite().all() for one in backend.run(filled(layer, value), u, grad)), value


@pytest.mark.parametrize("case", M2_TERMS, ids=str)
def test_a_nan_parameter_shows_in_its_channel(case, backend):
    layer = case.layer(torch.float32)
    with torch.no_grad():
        layer.p[1, 0] = math.nan
    out, *_ = backend.run(layer, *torch.randn(2, *case.shape((5, 20))))
    assert out[:, 0].isfinite().all() and out[:, 1].isnan().all()


def test_with_alpha_one_the_metric_has_no_gradient(backend):
    case = Case("ball", 2, 8, "edge")
    _, grad_u, grad_p = backend.run(
        filled(case.layer(), 0.6), *torch.randn(2, *case.shape((6, 7)), dtype=torch.float64)
    )
    assert grad_u.any() and not grad_p.any()


def test_the_edge_of_the_ball_is_inside_it(backend):
    # In floating point, 3 * 0.1 exceeds 0.3.
    layer = layer_of(
        "metric G = isotropic(0.1); window 9; time 0.3; du/dt = dilation(G, alpha = 1)", "R1", "T(1)"
    )
    u = torch.zeros(1, 2, 21, dtype=torch.float64)
    u[..., 10] = 1
    assert backend.run(layer, u)[0, 0].nonzero().flatten().tolist() == list(range(7, 14))


def test_the_centre_wins_a_tie_and_one_tap_takes_each_gradient(backend):
    layer = filled(Case("dilation", 2, 8, "edge").layer(), 0)
    grad = torch.randn(1, 2, 8, 9, 20, dtype=torch.float64)
    assert torch.equal(backend.run(layer, torch.ones_like(grad), grad)[1], grad)
    u = torch.randint(2, grad.shape).double()
    counts = backend.run(layer, u, torch.ones_like(u))[1]
    assert torch.equal(counts, counts.round()) and counts.sum() == u.numel() and not counts[u == 0].any()
    assert torch.equal(counts, backend.run(layer, u, torch.ones_like(u))[1])


@pytest.mark.parametrize("whole", [[0.0, 0.0], [2.0, -1.0], [0.3, 1.0]])
def test_at_a_whole_shift_the_derivative_is_the_mean_of_both_sides(whole, backend):
    case = Case("convection", 2, None, "periodic")
    layer = filled(case.layer(), whole)
    u, grad = torch.randn(2, *case.shape((7, 9)), dtype=torch.float64)
    at = layer.p.detach().clone()
    steps = 1e-3 * torch.eye(2, dtype=torch.float64)
    sides = [
        ((case.answer(u, at + step) - case.answer(u, at - step)) * grad).sum((0, 2, 3)) / 2e-3
        for step in steps
    ]
    assert_close(backend.run(layer, u, grad)[2], torch.stack(sides, 1))


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_any_size_of_shift_works(boundary, kernels, interpreter):
    case = Case("convection", 2, None, boundary)
    layer = filled(case.layer(), [[-301.25, 17.5], [20.75, 1000.5]])
    u, grad = torch.randn(2, *case.shape((30, 45)), dtype=torch.float64)
    found = kernels.run(layer, u, grad)
    assert_close(found[0], case.answer(u, layer.p))
    assert_close(found, interpreter.run(layer, u, grad))


@pytest.mark.parametrize(
    ("mu", "scale", "offset"), [(0.01, 1e4, 0), (100, 1e4, 0), (100, 0.05, 1e4), (7, 1, 0)]
)
def test_the_logarithmic_semiring_does_not_overflow(mu, scale, offset, kernels, interpreter):
    layer = layer_of(
        f"metric p = diagonal; window 3; du/dt = dilation(p, semiring = log({mu}))", dtype=torch.float32
    )
    u, grad = offset + scale * torch.randn(1, 2, 8, 9, 20), torch.rand(1, 2, 8, 9, 20)
    out, grad_u, _ = kernels.run(layer, u, grad)
    assert_close(out.double(), interpreter.run(layer.double(), u.double()), rtol=1e-6, atol=1e-2)
    assert_close(grad_u.sum(), grad.sum())


@pytest.mark.parametrize("scale", [0.02, 1, 50])
def test_pruning_changes_no_bit(scale, kernels, interpreter):
    layer = Case("dilation", 2, 8, "edge").layer(torch.float32)
    u = scale * torch.randn(1, 2, 8, 40, 70) * torch.linspace(0, 1, 70) ** 4
    u[0, :, 2, 17, 33] = 40 * scale
    assert torch.equal(kernels.run(layer, u), interpreter.run(layer, u))


def test_deterministic_gradients_repeat(kernels):
    body = (
        "vector c = invariant; metric G = diagonal; window 5; "
        "du/dt = convection(c) + dilation(G); mix(3); batchnorm()"
    )
    layer = layer_of(body, dtype=torch.float32)
    size = 150 if kernels.device == "cuda" else 20
    u, grad = torch.randn(2, 2, 8, size, size), torch.randn(2, 3, 8, size, size)
    with deterministic():
        first, second = kernels.run(layer, u, grad), kernels.run(layer, u, grad)
    assert all(map(torch.equal, first, second))
    assert_close(kernels.run(layer, u, grad), first, rtol=1e-3, atol=1e-3)


def test_a_dilation_keeps_one_byte_per_element(kernels):
    # 222 taps.
    layer = Case("dilation", 2, 6, "edge", 7).layer(torch.float32).to(kernels.device)
    u = torch.randn(1, 2, 6, 16, 16, device=kernels.device, requires_grad=True)
    kept = []
    with (
        kernels.active(),
        torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one) or one, lambda one: one),
    ):
        layer(u)
    own = {u.data_ptr(), layer.p.data_ptr()}
    assert sum(one.nbytes for one in kept if one.data_ptr() not in own) == u.numel()
