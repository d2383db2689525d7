"""The terms solve their PDEs. Run with -s to see the errors that docs/spaces.md reports."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import ndimage

import pdelang
from pdelang.geometry import stable
from tests.layers.cases import layer_of


def solved(term, u, settings, group, space, weights=1.0):
    """The term applied to one array. The metric is trainable, so that a coarse grid is not refused."""
    layer = layer_of(f"metric G = diagonal; {settings}; du/dt = {term}", space, group, 1)
    layer.G.data[:] = torch.tensor(weights, dtype=torch.float64)
    with pdelang.backend("reference"), torch.no_grad():
        return layer(torch.tensor(u)[None, None])[0, 0].numpy()


def assert_falls(label, errors, factor, last):
    print(f"\n{label}:", ", ".join(f"{error:.1e}" for error in errors))
    assert all(fine < coarse / factor for coarse, fine in itertools.pairwise(errors))
    assert errors[-1] < last


def hopf_lax(squared, t, n):
    return -squared / (2 * (1 + t))


def heat(squared, t, n):
    return np.exp(-squared / (4 * (t + 0.5))) / (t + 0.5) ** (n / 2)


def poisson(squared, t, n):
    return (t + 1) / ((t + 1) ** 2 + squared) ** ((n + 1) / 2)


@pytest.mark.parametrize("n", [1, 2, 3])
@pytest.mark.parametrize(
    ("term", "exact", "t", "windows", "spacings", "last"),
    [
        ("dilation(G, 2)", hopf_lax, 0.6, (1, 1, 1), (1 / 3, 1 / 6, 1 / 12), 0.04),
        ("diffusion(G)", heat, 0.04, (3, 3, 3), (1 / 2, 1 / 2.5, 1 / 3), 1e-3),
        ("diffusion(G, nu = 1/2)", poisson, 0.3, (63, 21, 7), (1, 1 / 2, 1 / 3), 0.15),
    ],
    ids=["hopf_lax", "heat", "poisson"],
)
def test_errors_on_rn_fall_as_the_grid_is_refined(n, term, exact, t, windows, spacings, last):
    errors, window = [], windows[n - 1]
    for h in spacings:
        reach = math.ceil((1 + window / 2) / h)
        squared = ((h * (np.indices([2 * reach + 1] * n) - reach)) ** 2).sum(axis=0)
        start, end = exact(squared, 0, n), exact(squared, t, n)
        out = solved(term, start, f"spacing {h}; window {window}; time {t}", f"SE({n})", f"R{n}")
        errors.append(np.abs(out - end)[squared <= 1].max() / np.abs(end - start)[squared <= 1].max())
    assert_falls(f"{exact.__name__} on R{n}", errors, 2, last)


@pytest.mark.parametrize("jacobian", ["false", "true"])
def test_diffusion_on_m2_converges_as_time_shrinks(jacobian):
    """Squares of the position's components along and across the orientation evolve in closed form."""
    errors, main, lateral = [], 16, 8
    for t, window, count in [(1 / 16, 15, 16), (1 / 64, 7, 32), (1 / 256, 5, 64)]:
        h = 4.4 * math.sqrt(t)
        y, x = h * (np.indices((19, 19)) - 9)
        theta = 2 * math.pi * np.arange(count)[:, None, None] / count
        start = (x * np.cos(theta) + y * np.sin(theta)) ** 2
        out = solved(
            f"diffusion(G, jacobian = {jacobian})",
            start,
            f"spacing {h}; window [9, {window}]; time {t}",
            "SE(2)",
            f"M2({count})",
            [main**-0.5, lateral**-0.5, 1],
        )
        exact = (main + lateral) * t + (main - lateral) * (1 - math.exp(-4 * t)) / 4
        errors.append(np.abs(out[:, 9, 9] / exact - 1).max())
    assert_falls(f"diffusion on M2, jacobian = {jacobian}", errors, 3, 1e-3)


def test_diffusion_on_scales_converges_as_time_shrinks():
    """Under the hyperbolic Laplacian, x² grows at the rate 2s²/w², and log s falls at the rate 2."""
    errors, w = [], 0.1
    for t, window in [(1 / 25, 27), (1 / 100, 13), (1 / 400, 7)]:
        step = 1.2 * math.sqrt(2 * t)
        scale = math.exp(4 * step)
        h = scale * step / w / 1.2
        x = h * (np.indices((11, 11))[1] - 5)
        settings, space = f"spacing {h}; window [9, {window}]; time {t}", f"principal(9, {math.exp(step)})"
        start = 2 * (w * x / scale) ** 2 + step * np.arange(-4, 5)[:, None, None]
        out = solved("diffusion(G)", start, settings, "ST(2)", space, [w, w, 1])
        errors.append(abs(out[4, 5, 5] / (4 * t - 2 * t) - 1))
    assert_falls("diffusion on ST(2)", errors, 3, 0.01)


def test_dilation_on_m2_converges_as_time_shrinks():
    """x + θ has a gradient of constant length √2, so it rises at the rate 1."""
    errors = []
    for count, window in [(24, 3), (48, 1), (96, 1)]:
        h = 2 * math.pi / count
        theta, _, x = h * np.indices((count, 9, 9))
        settings = f"spacing {h}; window [9, {window}]; time {3 * h}"
        out = solved("dilation(G, 2)", x + theta, settings, "SE(2)", f"M2({count})")
        errors.append(abs((out - x - theta)[count // 2, 4, 4] / (3 * h) - 1))
    assert_falls("dilation on M2", errors, 3, 0.005)


def test_dilation_on_scales_converges_as_time_shrinks():
    """A Busemann function has a gradient of length 1. The grid holds both ends of one of its geodesics."""
    errors = []
    for t in (0.8, 0.4, 0.2):
        finest = 1 / math.cosh(1 + t)
        ratio, h = math.sqrt(math.cosh(1 + t) / math.cosh(1)), (math.tanh(1 + t) - math.tanh(1)) / 2
        k, y, x = np.indices((3, 7, 7))
        s, y, x = finest * ratio**k, h * (y - 3), math.tanh(1) + h * (x - 3)
        start = np.log(s / ((x - 1) ** 2 + y**2 + s**2))
        settings = f"spacing {h / finest}; window [5, 1]; time {t}"
        out = solved("dilation(G, 2)", start, settings, "ST(2)", f"principal(3, {ratio})")
        errors.append(abs((out - start)[2, 3, 3] / (t / 2) - 1))
    assert_falls("dilation on ST(2)", errors, 3, 0.005)


@pytest.mark.parametrize(("nu", "t"), [(0.3, 7), (0.7, 2.5), (0.95, 1.5)])
def test_any_order_matches_its_fourier_multiplier_within_the_window(nu, t):
    k = 2 * math.pi * np.fft.fftfreq(1024)
    exact = np.fft.fftshift(np.fft.ifft2(np.exp(-t * np.hypot(k, k[:, None]) ** (2 * nu))).real)[
        497:528, 497:528
    ]
    distance = np.hypot(*(np.indices((31, 31)) - 15))
    exact *= distance <= 15.5
    out = solved(f"diffusion(G, {nu})", 1.0 * (distance == 0), f"window 31; time {t}", "SE(2)", "R2")
    error = np.abs(out * exact.sum() - exact).max() / exact.max()
    print(f"\nnu = {nu}: the window holds {exact.sum():.1%} of the kernel, and the error is {error:.1e}")
    assert error < 1e-3


@mpmath.workdps(150)
def stable_kernel(nu, n, distances):
    """Over its peak, by the series that converges: in ρ² above ν = ½, and in ρ^(−2ν) below."""
    nu, half, gamma = mpmath.mpf(nu), mpmath.mpf(n) / 2, mpmath.gamma
    if nu == 0.5:
        return (1 + distances**2) ** -float(half + 0.5)
    if nu > 0.5:
        terms = [(gamma((half + k) / nu) / gamma(half + k), 2 * k) for k in range(300)]
    else:
        terms = [
            (
                -nu * gamma(half + nu * k) * gamma(1 + nu * k) * mpmath.sinpi(nu * k) / mpmath.pi,
                -2 * (half + nu * k),
            )
            for k in range(300)
        ]
    terms = [(size * (-1) ** k / mpmath.factorial(k), power) for k, (size, power) in enumerate(terms)]
    peak = gamma(half / nu) / gamma(half)
    return np.array([float(sum(c * mpmath.mpf(r / 2) ** p for c, p in terms) / peak) for r in distances])


@pytest.mark.parametrize(
    ("nu", "n"), [(0.05, 2), (0.1, 1), (0.25, 3), (0.5, 1), (0.5, 5), (0.8, 2), (0.999, 4)]
)
def test_the_sum_of_gaussians_is_the_stable_kernel(nu, n):
    weights, times = stable.gaussians(nu, n)
    distances = math.exp(stable.log_width(nu, n)) * np.array([0.6, 1, 1.5, 2.2, 3.2])
    actual = np.exp(-(distances[:, None] ** 2) / (4 * np.exp(times))) @ weights
    error = np.abs(actual - stable_kernel(nu, n, distances)).max()
    print(f"\nnu = {nu}, n = {n}: {len(weights)} Gaussians, error {error:.1e}")
    assert len(weights) <= 48 and (weights > 0).all()
    assert error < (1e-7 if nu >= 0.25 else 5e-4)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_dilation_with_alpha_1_is_max_pooling_over_a_ball(n):
    u = np.random.default_rng(0).normal(size=[7] * n)
    ball = ((np.indices([5] * n) - 2) ** 2).sum(axis=0) <= 4
    out = solved("dilation(G, 1)", u, "window 7; time 2", f"SE({n})", f"R{n}")
    assert (out == ndimage.maximum_filter(u, footprint=ball, mode="nearest")).all()
