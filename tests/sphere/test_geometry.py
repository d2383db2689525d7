"""The Laplacians against the sphere's spectrum, and the samples against their definitions."""

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import eigsh
from scipy.spatial.transform import Rotation
from torch import nn

import pdelang
from pdelang.geometry import laplacians, meshes
from tests.sphere.cases import build, fibonacci, space

DEGREES = np.repeat(np.arange(5), 2 * np.arange(5) + 1)


def lowest(sphere, count):
    return np.sort(eigsh(sphere.stiffness, count + 6, sphere.mass, sigma=-1)[0])[:count]


@pytest.mark.parametrize(
    ("coarse", "fine", "laplacian"),
    [
        *[
            ("healpix = 8", "healpix = 16, order = ring", name)
            for name in ("cotan", "lumped", "fem", "hkg(8)", "hkg(neighbours = 20)", "hkg(threshold = 0.01)")
        ],
        *[("equiangular = [21, 40]", "equiangular = [41, 80]", name) for name in ("cotan", "lumped", "fem")],
    ],
)
def test_eigenvalues_approach_those_of_the_harmonics(coarse, fine, laplacian):
    exact = DEGREES * (DEGREES + 1)
    before, after = (np.abs(lowest(space(one, laplacian), 25) - exact).max() for one in (coarse, fine))
    assert after < 0.035 * exact.max()
    assert after < 0.7 * before


def test_a_heat_kernel_graph_follows_its_width_and_threshold():
    sphere = space("healpix = 4", "hkg(threshold = 0.05, width = 0.3)")
    kernel = np.exp(-((sphere.points[:, None] - sphere.points) ** 2).sum(-1) * np.log(2) / 0.3**2)
    expected = np.where(kernel >= 0.05, kernel, 0) - np.eye(192)
    weights = np.diag(sphere.stiffness.diagonal()) - sphere.stiffness.toarray()
    np.testing.assert_allclose(weights / weights.max(), expected / expected.max(), atol=1e-12)


def test_random_points_have_the_spectrum_and_no_hole():
    sphere = space("points = p", p=Rotation.random(5000, 0).apply([0, 0, 1]))
    np.testing.assert_allclose(lowest(sphere, 25), DEGREES * (DEGREES + 1), rtol=0.02, atol=1e-8)
    assert sphere.areas.sum() == pytest.approx(4 * np.pi)


def test_the_laplacian_is_the_stiffness_over_the_mass():
    for name in ("cotan", "fem"):
        sphere = space("equiangular = [21, 40]", name)
        z = sphere.points[:, 2]
        np.testing.assert_allclose(sphere.mass @ (sphere.laplacian @ z), sphere.stiffness @ z, atol=1e-12)
        assert np.average((sphere.laplacian @ z - 2 * z) ** 2, weights=sphere.areas) < 0.1**2
        assert sphere.mass.sum() == pytest.approx(4 * np.pi, rel=0.01)


@pytest.mark.parametrize("given", ["pixels", "points"])
def test_half_the_sky_has_no_flux_through_its_rim(given):
    """Its modes are the harmonics that are even in z."""
    if given == "pixels":
        sphere = space("healpix = 16, order = ring, pixels = p", p=torch.arange(1568))
    else:
        sphere = space("points = p", p=fibonacci(8000)[:4000].tolist())
    np.testing.assert_allclose(lowest(sphere, 10), [0, 2, 2, 6, 6, 6, 12, 12, 12, 12], rtol=0.04, atol=1e-8)


def test_nothing_crosses_a_gap_in_the_sky():
    z = space("healpix = 8").points[:, 2]
    layer = build(
        "du/dt = diffusion(isotropic(1))", "healpix = 8, pixels = p", 1, p=np.flatnonzero(abs(z) > 0.1)
    )
    u = torch.tensor(np.sign(layer.space.points[:, 2]))[None, None]
    torch.testing.assert_close(layer(u), u)


def test_a_lone_pixel_keeps_its_value():
    layer = build("du/dt = diffusion(isotropic(9))", "healpix = 8, pixels = p", 1, p=[*range(16), 500])
    u = torch.randn(1, 1, 17)
    torch.testing.assert_close(layer(u)[..., -1], u[..., -1])


def test_the_copies_of_a_pole_count_as_their_mean():
    layer, u = build("du/dt = diffusion(isotropic(9))", "equiangular"), torch.randn(2, 3, 8, 11)
    merged = u.clone()
    merged[:, :, [0, -1]] = u[:, :, [0, -1]].mean(-1, keepdim=True)
    out = layer(u.flatten(2))
    torch.testing.assert_close(out, layer(merged.flatten(2)))
    assert (out[..., :11] == out[..., :1]).all()
    np.testing.assert_allclose(
        layer.space.points[[10, 11, -1]], [[0, 0, 1], [np.sin(np.pi / 7), 0, np.cos(np.pi / 7)], [0, 0, -1]]
    )


def test_large_tables_are_built_once(monkeypatch, tmp_path):
    monkeypatch.setenv("PDELANG_CACHE", str(tmp_path))
    first = space("healpix = 64").laplacian
    laplacians.graph.cache_clear()
    meshes.triangles.cache_clear()
    monkeypatch.setattr(meshes, "vertices", None)
    assert (first != space("healpix = 64, order = nested").laplacian).nnz == 0
    assert list(tmp_path.glob("*/*.npz"))


def smooth_field(layer):
    x, y, z = torch.tensor(layer.space.points).T
    return torch.stack([(3 * x + y).sin(), (x * z + y).exp()])[None]


@pytest.mark.parametrize(
    ("sampling", "laplacian", "pool", "turns"),
    [
        ("healpix = 16", "cotan", "pool(mean)", 7),
        ("healpix = 16, order = ring", "hkg(neighbours = 20)", "", 7),
        ("equiangular = [33, 60]", "cotan", "", 8),
    ],
)
def test_equivariance_error_on_the_sphere(sampling, laplacian, pool, turns):
    terms = "diffusion(isotropic(1)) + 9 * dilation(isotropic(2), 2)"
    layer = build(f"time 0.01; window 7; du/dt = {terms}; chebyshev(3, 1); {pool}", sampling, 2, laplacian)
    with pdelang.backend("reference"):
        error = pdelang.equivariance_error(layer.double(), smooth_field(layer))
    assert (len(error.exact_errors), len(error.off_grid_errors)) == (turns, 3)
    assert error.exact < 1e-9
    assert 1e-6 < error.off_grid < 0.02


def test_equivariance_error_sees_a_model_that_breaks_the_symmetry():
    layer = build("du/dt = diffusion(isotropic(9))", "healpix = 8", 2)
    u = smooth_field(layer)
    invariant = pdelang.equivariance_error(nn.Sequential(layer, build("project(mean)", "healpix = 8", 2)), u)
    assert invariant.exact < 1e-12 < invariant.off_grid < 0.002
    for spoiler in (nn.Linear(768, 768), nn.Flatten()):
        broken = pdelang.equivariance_error(nn.Sequential(layer, spoiler).double(), u)
        assert min(broken.exact, broken.off_grid) > 0.1
    with pytest.raises(pdelang.InputError, match=r"output to be \[batch, channels, 768"):
        pdelang.equivariance_error(nn.Sequential(layer, nn.AvgPool1d(3)), u)


def test_a_partial_sky_is_measured_under_the_turns_that_keep_it():
    layer = build("du/dt = diffusion(isotropic(9))", "healpix = 8, order = ring, pixels = p", 2, p=range(112))
    error = pdelang.equivariance_error(layer, smooth_field(layer))
    assert len(error.exact_errors) == 3
    assert error.exact < 1e-12
    assert "partial sky" in str(error)
