"""Each step against dense matrices and the definitions, and each kernel's gradients against autograd's."""

import numpy as np
import pytest
import scipy.linalg
import torch
from astropy_healpix import HEALPix
from torch.testing import assert_close

from pdelang.runtime.operators import graph_filter
from tests.sphere.cases import SAMPLINGS, build


def field(layer, images=2, dtype=torch.float64):
    """The copies of a pole agree."""
    u = torch.randn(images, layer.program.channels, layer.program.layout.pixels, dtype=dtype)
    copies = layer.space.sphere.copies
    u[..., :copies], u[..., -copies:] = u[..., :1].clone(), u[..., -1:].clone()
    return u


def spectral(space, function):
    """function(laplacian), as a dense matrix."""
    mass = space.mass.toarray()
    values, vectors = scipy.linalg.eigh(space.stiffness.toarray(), mass)
    return torch.tensor((vectors * function(np.where(values < 1e-9, 0, values))) @ vectors.T @ mass)


def assert_matches_the_interpreter(kernels, interpreter, layer, u):
    grad = torch.randn_like(interpreter.run(layer, u))
    tolerance = 1e-10 if u.dtype == torch.float64 else 1e-4
    for actual, expected in zip(kernels.run(layer, u, grad), interpreter.run(layer, u, grad), strict=True):
        assert_close(actual, expected, rtol=0, atol=tolerance * float(expected.abs().max()))


@pytest.mark.parametrize(
    ("sampling", "laplacian"),
    [(name, "cotan") for name in SAMPLINGS]
    + [("ring", "hkg(neighbours = 8)"), ("points", "fem"), ("equiangular", "fem"), ("partial", "lumped")],
)
def test_chebyshev_is_a_polynomial_of_the_laplacian(interpreter, sampling, laplacian):
    layer = build("chebyshev(2, degree = 4)", sampling, laplacian=laplacian).double()
    u, space = field(layer), layer.space
    terms = [spectral(space, np.polynomial.Chebyshev.basis(k, [0, space.bound])) for k in range(5)]
    expected = torch.einsum("oik,kpq,biq->bop", layer.chebyshev.weight.detach(), torch.stack(terms), u)
    assert_close(interpreter.run(layer, u), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("sampling", "inputs", "outputs", "degree", "dtype"),
    [
        ("equiangular", 3, 37, 3, torch.float32),
        ("partial", 17, 2, 1, torch.float64),
    ],
)
def test_chebyshev_kernels(kernels, interpreter, monkeypatch, sampling, inputs, outputs, degree, dtype):
    layer = build(f"chebyshev({outputs}, {degree})", sampling, inputs).to(dtype)
    u = field(layer, 7, dtype)
    assert_matches_the_interpreter(kernels, interpreter, layer, u)
    monkeypatch.setattr(graph_filter, "WAVE_BYTES", 1)
    assert_matches_the_interpreter(kernels, interpreter, layer, u)

    # A first layer's input takes no gradient, and its weight's is then found another way.
    grad = torch.randn(7, outputs, u.shape[2], dtype=dtype)
    expected = interpreter.run(layer, u, grad)[2]
    with kernels.active():
        layer.to(kernels.device)(u.to(kernels.device)).backward(grad.to(kernels.device))
    assert_close(layer.chebyshev.weight.grad.cpu(), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("nu", [1, 0.5, 0.15])
@pytest.mark.parametrize(
    ("sampling", "laplacian"), [("ring", "cotan"), ("equiangular", "cotan"), ("nested", "fem")]
)
def test_diffusion_meets_its_tolerance_for_each_trained_weight(sampling, laplacian, nu):
    layer = build(f"param w = 1; time 0.05; du/dt = diffusion(isotropic(w), {nu})", sampling, 3, laplacian)
    layer.double().w.data = torch.tensor([0.25, -1.3, 20], dtype=torch.float64)
    u = field(layer)
    out = layer(u).detach()
    for channel, w in enumerate(layer.w.tolist()):
        exact = spectral(layer.space, lambda values, w=w: np.exp(-0.05 * (values / w**2) ** nu))
        assert (out[:, channel] - u[:, channel] @ exact.T).norm() < 2e-5 * u[:, channel].norm()


def test_a_fixed_diffusion_keeps_constants_and_the_integral_of_a_partial_sky():
    layer = build("time 0.01; steps 2; du/dt = diffusion(isotropic(2))", "partial")
    u = field(layer)
    exact = spectral(layer.space, lambda values: np.exp(-0.01 * values / 4))
    assert_close(layer(u), u @ exact.T, rtol=0, atol=5e-5)
    mass = torch.tensor(layer.space.mass.diagonal())
    assert_close(layer(u) @ mass, u @ mass)
    assert_close(layer(torch.full_like(u, 3)), torch.full_like(u, 3), rtol=0, atol=1e-12)


def envelope(space, u, w, alpha, t, mu, window):
    """Dilation by the definition, over all pairs of pixels."""
    points, areas = torch.tensor(space.points), torch.tensor(space.areas)
    angles = 2 * torch.asin(
        torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist").clamp(max=2) / 2
    )
    rho = w.abs()[:, None, None] * angles
    if alpha == 1:
        cost = torch.where(rho <= t, 0, torch.inf)
    else:
        beta = alpha / (alpha - 1)
        cost = t / beta * (rho / t) ** beta
    cost = torch.where(angles <= window / 2 * areas.mean().sqrt(), cost, torch.inf)
    taps = u[:, :, None] - cost
    if mu is None:
        return taps.amax(-1)
    return ((mu * taps + areas.log()).logsumexp(-1) - (areas.log() - mu * cost).logsumexp(-1)) / mu


MORPHOLOGY = [
    ("dilation", "points", 1.3, None),
    ("erosion", "partial", 1.05, None),
    ("dilation", "ring", 1, None),
    ("erosion", "equiangular", 2, 3.0),
]


def morphology(term, sampling, alpha, mu):
    semiring = f"log({mu})" if mu else "maxplus"
    body = f"metric G = isotropic; window 5; time 0.7; du/dt = {term}(G, {alpha}, {semiring})"
    return build(body, sampling)


@pytest.mark.parametrize("case", MORPHOLOGY)
def test_morphology_follows_the_great_circle_distance(interpreter, case):
    term, _, alpha, mu = case
    layer, sign = morphology(*case).double(), 1 if term == "dilation" else -1
    u = field(layer)
    expected = sign * envelope(layer.space, sign * u, layer.G.detach(), alpha, 0.7, mu, 5)
    assert_close(interpreter.run(layer, u), expected)
    assert (expected != u).double().mean() > 0.3


@pytest.mark.parametrize("case", MORPHOLOGY)
def test_morphology_kernels(kernels, interpreter, case):
    dtype = torch.float32 if case[0] == "dilation" else torch.float64
    layer = morphology(*case).to(dtype)
    u = field(layer, 7, dtype)
    assert_matches_the_interpreter(kernels, interpreter, layer, u)

    # Weights of any size give finite results, and a NaN reaches only the pixels that have it as a tap.
    layer.G.data = layer.G.new_tensor([0, 1e30, 3])
    assert all(one.isfinite().all() for one in kernels.run(layer, u, torch.ones_like(u)))
    u[:, :, 40], u[1:, :, 50], u[2:, :, 60] = torch.nan, torch.inf, -torch.inf
    out = kernels.run(layer, u)
    assert_close(out, interpreter.run(layer, u), equal_nan=True)
    assert out[0, 0].isnan().sum() > 5
    if dtype == torch.float32:
        # The costs have overflowed, so the taps are absent.
        assert out[0, 1].isnan().sum() == 1


def test_the_centre_takes_the_gradient_of_a_tie(backend):
    layer = morphology("dilation", "ring", 1, None)
    u, grad = torch.ones(1, 3, 192), torch.randn(1, 3, 192)
    assert torch.equal(backend.run(layer, u, grad)[1], grad)


@pytest.mark.parametrize(
    ("sampling", "laplacian"), [("partial", "hkg(threshold = 0.01)"), ("healpix = 1", "fem")]
)
def test_diffusion_kernels(kernels, interpreter, sampling, laplacian):
    layer = build("metric G = isotropic; du/dt = diffusion(G)", sampling, laplacian=laplacian).double()
    layer.G.data[0] *= 30
    assert_matches_the_interpreter(kernels, interpreter, layer, field(layer, 7))


def test_the_metric_has_the_gradient_of_finite_differences():
    layer = build("metric G = isotropic; du/dt = diffusion(G, 0.6)").double()
    u, grad = field(layer), field(layer)

    def loss(w):
        return (torch.func.functional_call(layer, {"G": w}, u) * grad).sum()

    assert torch.autograd.gradcheck(loss, layer.G, eps=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("sampling", "reduction", "factor"), [("nested", "max", 4), ("ring", "min", 2), ("partial", "mean", 2)]
)
def test_pool_reduces_the_pixels_inside_each_coarse_pixel(kernels, interpreter, sampling, reduction, factor):
    layer = build(f"pool({reduction}, {factor})", sampling)
    sphere, u = layer.space.sphere, field(layer, dtype=torch.float32).round()
    coarse = HEALPix(sphere.nside // factor, "ring" if sampling == "ring" else "nested")
    parents = coarse.xyz_to_healpix(*layer.space.points.T)
    reduce = {"max": torch.amax, "min": torch.amin, "mean": torch.mean}[reduction]
    expected = torch.stack([reduce(u[..., parents == parent], -1) for parent in np.unique(parents)], -1)
    assert_close(kernels.run(layer, u), expected)
    assert_close(layer.program.output.points, np.stack(coarse.healpix_to_xyz(np.unique(parents)), 1))
    assert_matches_the_interpreter(kernels, interpreter, layer, u)


def test_steps_after_pool_run_on_the_coarser_sphere(interpreter):
    step = "du/dt = diffusion(isotropic(3))"
    both, u = build(f"pool(mean); {step}"), torch.randn(2, 3, 192)
    expected = interpreter.run(build(step, "healpix = 2"), u.unflatten(2, (48, 4)).mean(3))
    assert_close(interpreter.run(both, u), expected)


@pytest.mark.parametrize("sampling", ["healpix = 8", "equiangular = [33, 40]", "points"])
def test_project_weighs_by_area(sampling):
    integral, mean, highest = (build(f"project({name})", sampling, 1) for name in ("sum", "mean", "max"))
    u = torch.tensor(integral.space.points[:, 2] ** 2)[None, None]
    assert integral(u).shape == (1, 1)
    assert float(integral(u)) == pytest.approx(4 * np.pi / 3, rel=0.01)
    assert float(mean(u)) == pytest.approx(1 / 3, rel=0.005)
    assert highest(u) == u.max()


def test_an_empty_batch(kernels):
    layer = build("chebyshev(37); pool(max, 4)")
    out, _, gradient = kernels.run(layer, torch.empty(0, 3, 192), torch.empty(0, 37, 12))
    assert out.shape == (0, 37, 12)
    assert not gradient.any()
