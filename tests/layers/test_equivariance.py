import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

import pdelang
from tests.layers.cases import BOUNDARIES, TERMS, Case, layer_of


def turned(u):
    u = torch.rot90(u, 1, (-1, -2))
    return u.roll(u.shape[2] // 4, 2) if u.dim() == 5 else u


def assert_commutes(layer, u, backend):
    out = backend.run(layer, u)
    assert out.std() > 0 and not (out.shape == u.shape and torch.equal(out, u))
    assert_close(backend.run(layer, turned(u)), turned(out), rtol=0, atol=1e-5)


@pytest.mark.parametrize("orientations", [4, 8])
@pytest.mark.parametrize("term", TERMS)
def test_quarter_turns_commute_with_each_term(term, orientations, kernels):
    number = list(TERMS).index(term)
    case = Case(
        term, 2, orientations, BOUNDARIES[number % 4], family="full" if orientations == 4 else "diagonal"
    )
    layer = case.layer(torch.float32)
    layer.p.data *= 0.7
    assert_commutes(layer, torch.randn(case.shape((13, 22))), kernels)


@pytest.mark.parametrize(
    ("space", "body"),
    [
        ("M2(orientations = 8)", "lift(3, size = 7)"),
        ("M2(orientations = 12)", "boundary reflect; lift(3, size = 5); batchnorm(); project(mean)"),
        ("M2(orientations = 8)", "lift(3); mix(4); batchnorm(); u = max(u, 0); project(max)"),
        ("R2", "metric G = isotropic; window 5; lift(3); du/dt = diffusion(G) + erosion(G)"),
    ],
)
def test_quarter_turns_commute_with_each_step(space, body, kernels):
    assert_commutes(layer_of(body, space, dtype=torch.float32), torch.randn(2, 2, 13, 22), kernels)


@pytest.mark.parametrize("seed", range(3))
def test_lift_and_projection_nearly_commute_with_45_degrees(seed):
    torch.manual_seed(seed)
    m2 = pdelang.builtin("m2")
    model = torch.nn.Sequential(m2.Lift(3, 16), m2.Project(16)).eval()
    noise = np.random.default_rng(seed).normal(size=(1, 3, 129, 129))
    image = scipy.ndimage.gaussian_filter(noise, (0, 0, 2, 2))

    def apply(array):
        return model(torch.tensor(array, dtype=torch.float32)).detach().numpy()

    def rotate(array):
        return scipy.ndimage.rotate(array, 45, axes=(2, 3), reshape=False)

    first, last = (array[..., 32:97, 32:97] for array in (apply(rotate(image)), rotate(apply(image))))
    error = np.linalg.norm(first - last) / np.linalg.norm(last)
    print(f"error under 45 degrees: {error:.4f}")
    assert error <= 0.06
