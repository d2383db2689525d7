"""Every term and step on the new spaces, against the oracle, and generated kernels against the reference."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pdelang
from tests.layers.cases import layer_of
from tests.spaces.oracle import COMPILED, EVERY_KIND, MODELS, SCALE, TURN, Directions, affine, read

TERMS = {
    "diffusion(p)": {"heat": True},
    "dilation(p, 2)": {},
    "erosion(p, 2, log(3))": {"sign": -1, "mu": 3},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("term", "family"), list(zip(TERMS, ["full", "diagonal", "full"], strict=True)))
def test_kernels_follow_the_oracle(name, term, family, interpreter):
    model = MODELS[name]
    layer, u = model.layer(f"metric p = {family}; window 3; du/dt = {term}"), model.field()
    layer.p.data += 0.3 * torch.randn_like(layer.p)
    assert_close(interpreter.run(layer, u), model.solve(u, "kernel", layer.p, window=3, **TERMS[term]))


@pytest.mark.parametrize("name", MODELS)
def test_convection_follows_the_oracle(name, interpreter):
    model = MODELS[name]
    layer, u = model.layer("vector p = invariant; du/dt = convection(p)"), model.field()
    layer.p.data.normal_(0, 0.8)
    assert_close(interpreter.run(layer, u), model.solve(u, "convection", layer.p))


def test_linear_steps_on_m3_weigh_directions_by_area(interpreter):
    model = Directions(42)
    layer, u = model.layer("metric p = diagonal; window 3; du/dt = diffusion(p)"), model.field((2, 2, 3))
    expected = model.solve(u, "kernel", layer.p, window=3, heat=True)
    assert_close(interpreter.run(layer, u), expected)
    assert model.areas.max() / model.areas.min() > 1.1
    expected = (u * torch.tensor(model.areas).view(42, 1, 1, 1)).mean(2)
    assert_close(interpreter.run(model.layer("project(mean)"), u), expected)


@pytest.mark.parametrize("name", COMPILED)
def test_generated_kernels_match_the_reference(name, kernels, interpreter):
    model = MODELS[name]
    layer = model.layer(EVERY_KIND)
    layer.c.data.normal_(0, 0.8)
    u, grad = model.field(), model.field()
    assert_close(kernels.run(layer, u, grad), interpreter.run(layer, u, grad))


def test_generated_kernels_take_ragged_neighbours_and_areas(kernels, interpreter):
    model = Directions(42)
    body = "metric G = full; window 3; du/dt = diffusion(G) + dilation(G, 2, log(2)); project(sum)"
    layer, u = model.layer(body, dtype=torch.float32), model.field((2, 3, 4), torch.float32)
    grad = torch.randn_like(u[:, :, 0])
    assert_close(kernels.run(layer, u, grad), interpreter.run(layer, u, grad), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("value", [0.0, 1e-30, 700.0, -1e300, 1e300])
def test_convection_is_finite_at_any_speed(name, value, interpreter):
    model = MODELS[name]
    layer = model.layer("vector p = invariant; du/dt = convection(p)")
    layer.p.data.fill_(value)
    assert all(one.isfinite().all() for one in interpreter.run(layer, model.field(), model.field()))


@pytest.mark.parametrize("name", MODELS)
def test_every_step_runs_on_every_space(name, interpreter):
    model = MODELS[name]
    body = (
        "lift(3, 3); convolve(3); pool(max); convolve(3, 2, bias = true); resample(factor = 2); project(sum)"
    )
    layer, u = model.layer(body), torch.randn(1, 2, *[4] * len(model.spacing), dtype=torch.float64)
    out, *gradients = interpreter.run(layer, u, torch.randn_like(u))
    assert out.shape == u.shape
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize("name", ["ST", "SIM", "shear"])
def test_convolve_sums_its_kernel_over_the_group(name, interpreter):
    """One coefficient: a tapered Gaussian ahead of p, one sample further along the first fibre axis."""
    model = MODELS[name]
    layer, u = model.layer("convolve(3)"), model.field()
    shift = (1, *[0] * (len(model.shape) - 1))
    layer.convolve.weight.data.zero_()[(..., *np.add(shift, 1), 1, 2)] = 1
    out, flat = (x.flatten(2, 1 + len(shift)) for x in (interpreter.run(layer, u), u))
    for fibre, index in enumerate(np.ndindex(model.shape)):
        there, expected = np.add(index, shift), 0
        for offset, x in model.offsets(model.linear(index), 4):
            taper = math.cos(math.pi / 2 * np.clip((np.linalg.norm(x) / 2 - 0.375) / 0.625, 0, 1)) ** 2
            bump = math.exp(-((x[0] - 1) ** 2 + x[1] ** 2) / 0.72) / (0.72 * math.pi)
            expected = expected + taper * bump * read(flat[:, :, model.fibre_at(there)].numpy(), offset)
        assert_close(
            out[:, :, fibre].numpy(), expected / np.linalg.det(model.linear(there)), atol=1e-6, rtol=0
        )


def test_lifting_to_scales_commutes_with_magnification(interpreter):
    layer = layer_of("lift(2, 5)", "principal(scales = 3, ratio = 2)", "ST(2)", 1)
    y, x = torch.meshgrid(*[torch.arange(-32.0, 33, dtype=torch.float64)] * 2, indexing="ij")
    image, magnified = (torch.sin((x + 2 * y) / (7 * k) + 1)[None, None] for k in (1, 2))
    expected = interpreter.run(layer, image)[:, :, :2, 24:41, 24:41]
    actual = interpreter.run(layer, magnified)[:, :, 1:, 16:49:2, 16:49:2]
    assert (actual - expected).norm() / expected.norm() < 0.01


def test_se2_as_an_affine_group_gives_the_results_of_m2(interpreter):
    body = f"lift(2, 5); {EVERY_KIND} + diffusion(H, jacobian = true); convolve(3)"
    m2 = layer_of(body)
    own = layer_of(body, "principal(samples = [8], step = [pi/4])", f"affine(generators = [{TURN}])")
    own.load_state_dict(m2.state_dict())
    u = torch.randn(1, 2, 7, 6, dtype=torch.float64)
    # Sample 4 of the affine group is the identity.
    assert_close(interpreter.run(own, u).roll(4, 2), interpreter.run(m2, u))


@pytest.mark.parametrize(
    ("group", "space", "expected"),
    [
        ("SE(2)", "M2", lambda h: np.sinc(h / (2 * math.pi)) ** -2),
        ("ST(2)", "principal", lambda h: (h / 2 / math.sinh(h / 2)) ** 2 if h else 1),
        ("SE(3)", "M3(12)", lambda h: np.sinc(h / (2 * math.pi)) ** -2 / np.sinc(h / math.pi)),
    ],
)
def test_the_jacobian_is_that_of_the_logarithm(group, space, expected):
    body = "metric p = diagonal; window 3; du/dt = diffusion(p) + diffusion(p, jacobian = true)"
    plain, weighed = (s.weights for s in layer_of(body, space, group).program.steps[0].primitive.stencils)
    poses = np.array(plain.poses)
    # The last monomial of a diagonal metric is the squared distance along the fibre.
    along = np.sqrt(np.array(plain.monomials)[poses[poses >= 0], -1])
    ratios = (
        np.array(weighed.measure)[poses >= 0] / np.broadcast_to(plain.measure or 1, poses.shape)[poses >= 0]
    )
    np.testing.assert_allclose(ratios, [expected(h) for h in along], rtol=1e-10)


def test_a_half_turn_of_an_axis_that_does_not_wrap_is_clamped(interpreter):
    model = affine((TURN, 4, math.pi / 4), (SCALE, 1, 0.1))
    layer, u = model.layer("vector p = invariant; du/dt = convection(p)"), model.field()
    layer.p.data[:, 2] = torch.tensor([2.0, -2.0])
    assert_close(interpreter.run(layer, u), model.solve(u, "convection", layer.p))


def test_directions_can_be_an_array_from_python(interpreter):
    m3, corners = pdelang.builtin("m3"), np.array(list(itertools.product((1, -1), repeat=3))) / math.sqrt(3)
    cube = m3.Enhance.lower(1, orientations=corners)
    np.testing.assert_allclose(cube.space.points, corners)
    assert {len(set(row)) for row in cube.steps[0].primitive.stencils[1].sources} == {4}

    order, usual = torch.randperm(12), m3.Enhance(2, orientations=12).double()
    shuffled = m3.Enhance(2, orientations=torch.tensor(usual.program.space.points)[order]).double()
    shuffled.load_state_dict(usual.state_dict())
    u = MODELS["M3"].field()
    assert_close(interpreter.run(shuffled, u[:, :, order]), interpreter.run(usual, u)[:, :, order])
