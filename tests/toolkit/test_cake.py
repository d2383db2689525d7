import math

import numpy as np
import pytest
import scipy.interpolate
import scipy.special
import torch
from torch.testing import assert_close

from tests.layers.cases import BOUNDARIES, layer_of


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("orientations", [3, 8])
def test_summing_inverts_it(orientations, boundary):
    layer = layer_of(f"boundary {boundary}; cake_lift(); project(sum)", f"M2(orientations = {orientations})")
    for shape in ((1, 1), (12, 17), (32, 32)):
        u = torch.randn(2, 2, *shape)
        assert_close(layer(u), u, rtol=0, atol=1e-5)


@pytest.mark.parametrize("orientations", [5, 8])
@pytest.mark.parametrize(("waves_y", "waves_x"), [(2, 1), (-3, 7), (5, 9)])
def test_a_wave_is_scaled_by_the_wavelets_formula(waves_y, waves_x, orientations):
    fy, fx = 2 * waves_y / 15, 2 * waves_x / 20
    y, x = np.indices((15, 20))
    wave = np.cos(np.pi * (fy * y + fx * x) + 1)
    step = 2 * np.pi / orientations
    spline = scipy.interpolate.BSpline.basis_element(range(-2, 3), extrapolate=False)
    angles = np.arctan2(fy, fx) - step * np.arange(orientations) + np.array([[-1], [1]]) * np.pi / 2
    slices = np.nan_to_num(spline(np.angle(np.exp(1j * angles)) / step)).mean(0)
    window = scipy.special.gammaincc(9, (fy**2 + fx**2) * 17 / (2 * 0.9**2))
    gains = window * slices + (1 - window) / orientations
    layer = layer_of("boundary periodic; cake_lift()", f"M2(orientations = {orientations})", channels=1)
    assert_close(layer(torch.tensor(wave)[None, None])[0, 0], torch.tensor(gains[:, None, None] * wave))


def test_a_line_responds_at_its_own_orientation():
    score = layer_of("cake_lift()", channels=1)(torch.eye(33)[None, None])
    assert sorted(score[0, 0, :, 16, 16].topk(2).indices.tolist()) == [1, 5]


@pytest.mark.parametrize(
    ("boundary", "mode"), [("edge", "edge"), ("zero", "constant"), ("reflect", "reflect")]
)
def test_the_boundary_surrounds_the_image(boundary, mode):
    u = torch.randn(1, 2, 9, 12, dtype=torch.float64)
    wide = torch.tensor(np.pad(u.numpy(), [(0, 0), (0, 0), (16, 16), (16, 16)], mode))
    expected = layer_of("boundary periodic; cake_lift()")(wide)[..., 16:-16, 16:-16]
    assert_close(layer_of(f"boundary {boundary}; cake_lift()")(u), expected)


def test_wavelets_cached_in_inference_mode_serve_training():
    layer, u = layer_of("cake_lift()"), torch.randn(1, 2, 3, 29)
    with torch.inference_mode():
        layer(u)
    layer(u.requires_grad_()).sum().backward()
    assert math.isclose(u.grad.mean(), 1, rel_tol=1e-5)
