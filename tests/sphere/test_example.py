"""The published errors, and the example's other studies at a small size."""

import math
import re

import numpy as np
import pytest
import torch
from astropy.table import Table
from scipy.special import eval_legendre

from tests.sphere.cases import space
from tests.test_examples import EXAMPLES, example

# At Nside 32, for the degrees 2, 8, 16 and 32.
PUBLISHED = {
    "hkg(neighbours = 8)": [0.474, 0.146, 0.086, 0.058],
    "hkg(neighbours = 20)": [0.132, 0.037, 0.022, 0.014],
    "hkg(neighbours = 40)": [0.056, 0.016, 0.009, 0.004],
    "lumped": [0.055, 0.054, 0.056, 0.059],
    "fem": [0.158, 0.153, 0.153, 0.145],
    "cotan": [0.002, 0.004, 0.008, 0.024],
}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def test_the_equivariance_errors(monkeypatch, tmp_path):
    import sphere_errors

    monkeypatch.setattr(sphere_errors, "ROTATIONS", 2)
    found = sphere_errors.measure("healpix = 32", [2, 8, 16, 32], list(PUBLISHED))
    for name, errors in PUBLISHED.items():
        np.testing.assert_allclose(found[name].errors, errors, rtol=0.25, err_msg=name)
    assert found["cotan"].errors[1] <= 0.006
    assert found["cotan"].products < found["hkg(neighbours = 20)"].products / 3
    sphere_errors.plot({"HEALPix": [found]}, 2, tmp_path / "errors.png")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


def test_smoothing_is_a_gaussian_beam(tmp_path):
    z, sigma = space("healpix = 32, order = ring").points @ [0.6, 0, 0.8], math.radians(10) / 2.3548
    for suffix, time in (("", 0), ("_smoothed10deg_fortran", sigma**2 / 2)):
        sky = sum(math.exp(-time * n * (n + 1)) * eval_legendre(n, z) for n in (3, 9, 20))
        table = Table([sky.reshape(12, -1)], meta={"NSIDE": 32, "ORDERING": "RING"})
        table.write(tmp_path / f"wmap_band_iqumap_r9_7yr_W_v4_udgraded32{suffix}.fits")
    before, after = map(float, re.findall(r"([\d.]+)%", example("sphere.py", "wmap", tmp_path).stdout))
    assert before > 20
    assert after < 1


@pytest.mark.parametrize("name", ["DeepSphere", "PDE"])
def test_the_classifiers_are_nearly_invariant(name):
    import sphere_digits
    from digit_data import Digits

    images = torch.zeros(4, 1, 28, 28)
    for index, image in enumerate(images):
        image[0, 6 : 10 + 4 * index, 10:15] = 1
    digits = Digits(images, torch.arange(4))
    upright, rotated = (sphere_digits.on_sphere(digits, rotated=turned).images for turned in (False, True))
    assert (upright - rotated).norm() > upright.norm() / 2
    network = sphere_digits.train(sphere_digits.NETWORKS[name], Digits(upright, digits.labels), 3, 0)
    # Each rotated digit is nearest to itself, in the features that the last layers see.
    features = network[:-2].train()(torch.cat([upright, rotated]))
    assert torch.cdist(features[4:], features[:4]).argmin(1).tolist() == [0, 1, 2, 3]
