"""The schemes against what the equations are known to do."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import pdelang
from pdelang.runtime.reference.flows import run_graph
from tests.flows.layers import layer

FLOWS = ["tv(G, 0.05{})", "mcf(G, 0.01{})", "perona_malik(G, 0.3{})"]
OPTIONS = ["", ", coherence = 0.5", ", frame = gauge(0.5, 0.1)", ", frame = gauge(0.5, 0.1), coherence = 0.5"]


@pytest.fixture(autouse=True)
def interpreted():
    """Other tests hold the kernels to the interpreter, which compiles nothing."""
    with pdelang.backend("reference"), torch.no_grad():
        yield


def coordinates(*extents):
    """x, y and z, about the centre."""
    axes = [torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in extents]
    return torch.meshgrid(*axes, indexing="ij")[::-1]


def turned(u):
    return torch.rot90(u, 1, (-1, -2)).roll(2 * (u.dim() == 5), 2)


def tv_energy(u, weights, eps):
    """The mean over all one-sided differences goes under the root."""
    theta = torch.arange(8.0, dtype=torch.float64)[:, None, None] * math.pi / 4
    padded, squares = torch.nn.functional.pad(u[0], (1, 1, 1, 1), mode="replicate")[0], 0
    u = u[0, 0]
    for a, b, c in itertools.product((1, -1), repeat=3):
        x, y = a * (padded.roll(-a, 2)[:, 1:-1, 1:-1] - u), b * (padded.roll(-b, 1)[:, 1:-1, 1:-1] - u)
        frame = (
            theta.cos() * x + theta.sin() * y,
            theta.cos() * y - theta.sin() * x,
            c * (u.roll(-c, 0) - u) * 4 / math.pi,
        )
        squares = squares + sum((slope / w) ** 2 for slope, w in zip(frame, weights, strict=True)) / 8
    return (squares + eps**2).sqrt().sum()


@pytest.mark.parametrize("weights", [(1, 1, 10), (1, 4, 2), (1, math.inf, 2)])
def test_total_variation_is_the_gradient_flow_of_its_energy(weights):
    u = torch.rand(1, 1, 8, 9, 12, dtype=torch.float64)
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(tv_energy(u.requires_grad_(), weights, 0.05), u)
    assert_close(layer("M2", f"u = tv(diagonal{weights}, 0.05)")(u), -slope)
    flow, mass, energies = layer("M2", f"time 0.5; du/dt = tv(diagonal{weights}, 0.05)"), u.sum(), []
    for _ in range(6):
        energies.append(tv_energy(u, weights, 0.05))
        u = flow(u)
    assert all(later < earlier for earlier, later in itertools.pairwise(energies))
    assert_close(u.sum(), mass, rtol=1e-13, atol=0)


def test_a_circle_loses_area_at_two_pi():
    x, y = coordinates(72, 72)
    flow, u = layer("R2", "time 50; du/dt = mcf(isotropic(1), 0.001)"), (x.hypot(y) - 25)[None, None]
    fine = torch.nn.functional.interpolate(torch.cat([u, flow(u)]), scale_factor=16, mode="bilinear")
    before, after = (fine < 0).sum((1, 2, 3)) / 256
    assert (before - after) / 50 == pytest.approx(2 * math.pi, rel=0.02)


def test_laplacian_converges_to_diffusion():
    errors = []
    for h in (1, 0.5, 0.25):
        x, y = coordinates(int(24 / h), int(24 / h))
        u = torch.exp(-((h * x) ** 2 + (h * y) ** 2) / 4)[None, None]
        setup = f"spacing {h}; metric G = dx^2 + 2*dy^2 + dx*dy; time 0.5; "
        stepped = layer("T2", setup + f"steps {4 / h**2}; du/dt = laplacian(u, G)")(u)
        sampled = layer("T2", setup + "window 11; du/dt = diffusion(G)")(u)
        errors.append((stepped - sampled).norm() / sampled.norm())
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert errors[2] < 0.003


@pytest.mark.parametrize(("flow", "options"), list(itertools.product(FLOWS, OPTIONS)))
def test_quarter_turns_commute_in_float32(flow, options):
    model = layer("M2", f"metric G = diagonal(1, 3, 4); time 0.5; du/dt = {flow.format(options)}")
    u = torch.rand(1, 1, 8, 13, 16)
    assert (model(u) - u).abs().max() > 0.05
    assert_close(model(turned(u)), turned(model(u)), rtol=0, atol=1e-4)


@pytest.mark.parametrize("boundary", ["edge", "zero", "periodic", "reflect"])
def test_boundaries(boundary):
    u = torch.rand(1, 1, 5, 6, dtype=torch.float64)
    mode = {"edge": "replicate", "zero": "constant", "periodic": "circular"}.get(boundary, boundary)
    stencil = torch.tensor([[0, 1, 0], [1, -4, 1], [0, 1, 0]], dtype=torch.float64)
    expected = torch.conv2d(torch.nn.functional.pad(u, (1, 1, 1, 1), mode=mode), stencil[None, None])
    for value in ("laplacian(u, isotropic(1))", "d_x(d_x(u)) + d_y(d_y(u))"):
        assert_close(layer("R2", f"boundary {boundary}; u = {value}")(u), expected)
    model = layer("M2", f"boundary {boundary}; time 40; du/dt = laplacian(u, diagonal(1, inf, 3))")
    u = torch.rand(1, 1, 8, 5, 6, dtype=torch.float64)
    assert model(u).abs().max() < 1
    assert_close(model(turned(u)), turned(model(u)))


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize(
    ("space", "metric", "options", "shape"),
    [
        ("R2", "isotropic(1)", "", (12, 13)),
        ("M2", "diagonal(1, inf, 10)", "", (8, 10, 11)),
        ("M2", "diagonal(2, 1, 1)", OPTIONS[3], (8, 10, 11)),
        ("M3", "diagonal(1, inf, 5)", "", (12, 6, 5, 6)),
    ],
)
def test_one_long_step_does_not_blow_up(flow, space, metric, options, shape):
    time = 1.5 if flow.startswith("tv") else 20
    model = layer(space, f"metric G = {metric}; time {time}; steps 1; du/dt = {flow.format(options)}")
    for u in (torch.rand(1, 1, *shape), 0.5 + 0.002 * torch.randn(1, 1, *shape)):
        out = model(u)
        assert out.std() < u.std()
        assert (out - u.mean()).abs().max() <= 1.05 * (u - u.mean()).abs().max()


@pytest.mark.parametrize("value", [0, 1e-4, -3, 1e4])
def test_trained_coefficients_are_clamped(value):
    body = "metric G = diagonal; param e = 1; param a = 1; steps 30; du/dt = a*tv(G, e)"
    model, u = layer("M2", body), torch.rand(1, 1, 8, 9, 9)
    for name in ("G", "e", "a"):
        model.float().reset_parameters()
        getattr(model, name).fill_(value)
        with torch.enable_grad():
            out = model(u)
            gradients = torch.autograd.grad(out.square().sum(), list(model.parameters()))
        assert out.std() <= u.std() * (1 + 1e-6)
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_trained_factor_that_starts_negative_is_not_dropped():
    flow, u = (
        "steps 8; du/dt = laplacian(u, isotropic(1)) - {}*tv(isotropic(2), 1)",
        torch.rand(1, 1, 6, 7).double(),
    )
    assert_close(layer("R2", "param a = 0.5; " + flow.format("a"))(u), layer("R2", flow.format(0.5))(u))


@pytest.mark.parametrize(
    ("space", "flow", "value"),
    [
        ("R2", "a*laplacian(u, isotropic(1))", 0),
        ("R2", "a*laplacian(u, isotropic(1))", -0.1),
        ("M2", "tv(isotropic(2), 1, coherence = a)", -0.1),
    ],
)
def test_a_coefficient_still_trains_once_it_has_reached_zero(space, flow, value):
    model = layer(space, f"param a = 0.2; steps 8; du/dt = {flow}")
    model.a.fill_(value)
    with torch.enable_grad():
        model(torch.rand(1, 1, *[8] * (space == "M2"), 6, 7).double()).square().sum().backward()
    assert model.a.grad.abs() > 1e-3


def test_derivatives_in_the_frame_of_m2():
    x, y = coordinates(9, 9)
    theta = torch.arange(64, dtype=torch.float64)[:, None, None] * math.pi / 32
    cos, sin, space = theta.cos(), theta.sin(), "group SE(2); space M2(orientations = 64)"
    u = x * y * sin
    forward, lateral = (y * cos + x * sin) * sin, (x * cos - y * sin) * sin
    for value, expected in {
        "A1(u)": forward,
        "cos(theta)*d_x(u) + sin(theta)*d_y(u)": forward,
        "A1(A1(u))": 2 * cos * sin**2 + 0 * x,
        "A3(A1(u)) - A1(A3(u))": lateral,
        "c(u)": 2 * forward - x * y * cos,
        "div(u*c, isotropic(1))": 2 * forward - x * y * cos,
        "dot(grad(u, diagonal(1, 2, 3)), c, diagonal(1, 2, 3))": 2 * forward - x * y * cos,
    }.items():
        declared = "vector c = 2*A1 - A3; " if "c" in value.replace("cos", "") else ""
        out = layer(space, f"{declared}u = {value}")(u[None, None])[0, 0]
        assert_close(out[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], rtol=0, atol=0.01)


def test_derivatives_on_m3():
    x, _, z = coordinates(5, 5, 5)
    space = "group SE(3); space M3(orientations = 162)"
    n = torch.tensor(layer(space, "u = A3(u)").space.points).T[..., None, None, None]
    u = x * z + 3 * n[0] * n[1]
    for value, expected in {
        "A3(u)": n[0] * z + n[2] * x,
        "laplacian(u, diagonal(1, inf, inf))": 2 * n[0] * n[2] + 0 * x,
        "A1(A1(u)) + A2(A2(u))": -2 * n[0] * n[2] + 0 * x,
        "laplacian(u, diagonal(inf, inf, 1))": -18 * n[0] * n[1] + 0 * x,
        "A4(u)^2 + A5(u)^2": 9 * (n[0] ** 2 + n[1] ** 2 - 4 * (n[0] * n[1]) ** 2) + 0 * x,
    }.items():
        error = (layer(space, f"u = {value}")(u[None, None])[0, 0] - expected)[:, 2, 2, 1:4]
        # Samples lie 0.3 apart, so a central difference of degree 2 is 6% short, and its square 12%.
        assert error.norm() < 0.13 * expected[:, 2, 2, 1:4].norm(), value


@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[3]])
def test_m3_keeps_its_mass_and_the_grids_rotations(options):
    model = layer("M3-42", f"metric G = diagonal(1, 3, 4); time 0.02; du/dt = tv(G, 0.2{options})")
    points, u = model.space.points, torch.rand(1, 1, 42, 5, 4, 6, dtype=torch.float64)
    sources = np.argmax(np.roll(points, -1, axis=1) @ points.T, axis=1)

    def rotated(field):
        """x goes to y, y to z and z to x."""
        return field.permute(0, 1, 2, 4, 5, 3)[:, :, sources]

    assert_close(model(rotated(u)), rotated(model(u)))
    mass = layer("M3-42", "project(sum)")
    assert_close(mass(model(u)).sum(), mass(u).sum(), rtol=1e-13, atol=0)


@pytest.mark.parametrize(("space", "shape"), [("M2", (8, 1, 21, 21)), ("M3", (12, 15, 15, 15))])
def test_a_gauge_frame_follows_a_line_that_the_invariant_frame_crosses(space, shape):
    x, y, z = coordinates(*shape[1:])
    line = torch.exp(-((y - 0.5 * x) ** 2 + z**2) / 12).expand(shape).squeeze(1)[None, None]
    # The ripple over the fibres keeps the frame from pointing along them.
    u = line * (1 + 0.3 * torch.arange(shape[0]).remainder(2).view(-1, *[1] * (line.dim() - 3)))
    centre = (0, 0, 0, *(n // 2 for n in line.shape[3:]))
    changes = [
        (layer(space, f"metric G = diagonal(1, inf, 50); u = div(grad(u, G{frame}), G)")(u))[centre].abs()
        for frame in ("", ", gauge(0, 0)")
    ]
    assert changes[1] < 0.2 * changes[0]


def test_coherence_keeps_a_line_that_plain_diffusion_flattens():
    _, y = coordinates(15, 5)
    u = torch.exp(-(y**2) / 2).expand(1, 1, 8, 15, 5)
    plain, coherent = (
        layer("M2", f"metric G = diagonal(1, 1, 1000); u = div(grad(u, G{option}), G)")(u)[0, 0, :, 7, 2]
        for option in ("", ", coherence = 0.01")
    )
    assert coherent[0].abs() < 1e-3 * plain[0].abs()
    assert_close(coherent[2], plain[2], rtol=1e-3, atol=0)


def test_terms_split_from_left_to_right():
    u, setup = torch.rand(1, 1, 9, 9, dtype=torch.float64), "metric G = isotropic(0.2); window 3; "
    mixed = layer("R2", setup + "steps 2; du/dt = dilation(G) - u^2 + 0.1 + erosion(G)")
    dilate, erode = (layer("R2", setup + f"time 0.5; du/dt = {term}(G)") for term in ("dilation", "erosion"))
    expected = u
    for _ in range(2):
        expected = dilate(expected)
        expected = erode(expected + 0.5 * (0.1 - expected**2))
    assert_close(mixed(u), expected)


def test_a_cake_score_sums_to_its_image():
    u = torch.rand(1, 1, 30, 37)
    assert_close(layer("M2", "cake_lift(); project(sum)")(u), u, rtol=0, atol=1e-5)


@pytest.mark.parametrize("radius", [8, 14])
def test_a_gauge_frame_turns_with_a_circle(radius):
    x, y = coordinates(41, 41)
    theta = torch.arange(32, dtype=torch.float64)[:, None, None] * math.pi / 16
    u = torch.exp(-((x - radius * theta.sin()) ** 2 + (y + radius * theta.cos()) ** 2) / 50)
    u = u * torch.exp(-((x.hypot(y) - radius) ** 2) / 20)
    space = "group SE(2); space M2(orientations = 32)"
    (step,) = layer(space, "u = div(grad(u, diagonal(1, 2, 5), gauge(0, 0)), isotropic(1))").program.steps
    xx, _, x_theta, *_ = run_graph(step.primitive.fits[0].frame, [u[None, None]], {}, periodic=False)
    # The angular weight of 5 makes a radian as long as 5 pixels.
    assert (x_theta / xx)[0, 0, 0, 20 - radius, 20] / 5 == pytest.approx(1 / radius, rel=0.1)
