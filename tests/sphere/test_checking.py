"""What the check proves on the sphere, and what it refuses."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import pdelang
from tests.sphere.cases import build, fibonacci

POINTS = fibonacci(50)


def test_the_check_finds_no_vector_field_and_one_metric():
    report = pdelang.builtin("sphere").DeepSphere.report()
    assert "no invariant vector field and one invariant metric, up to scale: omega1^2 + omega2^2" in report
    layer = build("metric G = full; metric H = diagonal; du/dt = diffusion(G) + diffusion(H)")
    assert layer.G.shape == layer.H.shape == (3, 1)


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("vector c = invariant; du/dt = convection(c)", "no nonzero vector field on S2"),
        ("du/dt = convection(A1)", "`A1` is not invariant under rotation"),
        ("du/dt = diffusion(diagonal(1, 2))", "is not invariant under rotation"),
    ],
)
def test_a_broken_symmetry_is_refused(body, phrase):
    with pytest.raises(pdelang.EquivarianceError, match=re.escape(phrase)):
        build(body)


@pytest.mark.parametrize(
    ("sampling", "p", "body", "phrase"),
    [
        ("points = p", np.r_[POINTS, POINTS[7:8]], "mix(1)", "points 7 and 50 are the same"),
        ("points = p", np.r_[POINTS, POINTS[7:8] + 1e-8], "mix(1)", "points 7 and 50 are the same"),
        ("points = p", 2 * POINTS, "mix(1)", "must have length 1, not 2"),
        ("points = p", POINTS * np.nan, "mix(1)", "must have length 1, not nan"),
        ("points = p", POINTS.T, "mix(1)", "each a list of three numbers"),
        ("points = p", [[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]], "mix(1)", "lie on one circle"),
        ("points = p", POINTS, "pool(max)", "needs a hierarchy of pixels"),
        ("equiangular = [9, 16]", None, "pool(max)", "needs a hierarchy of pixels"),
        ("equiangular = 9", None, "mix(1)", "is `[rows, columns]`"),
        ("equiangular = [9, 16], order = ring", None, "mix(1)", "`order` belongs to HEALPix"),
        ("healpix = 12", None, "mix(1)", "Nside must be a power of 2"),
        ("healpix = 2048", None, "mix(1)", "more than the limit"),
        ("healpix = 2, points = p", POINTS, "mix(1)", "exactly one of"),
        ("healpix = 2", None, "pool(max); pool(max)", "Nside is 1 here"),
        ("healpix = 8", None, "pool(max, 3)", "a power of 2"),
        ("healpix = 2, pixels = p", [0, 1, 48], "mix(1)", "numbered from 0 to 47, not 48"),
        ("healpix = 2, pixels = p", [0, 1.5], "mix(1)", "not 1.5"),
        ("healpix = 2, pixels = p", [3, 1, 3], "mix(1)", "pixel 3 is repeated"),
        ("healpix = 2, pixels = p", np.arange(48) > 9, "mix(1)", "not a mask"),
        ("healpix = 2, pixels = p", [0, 1, 2, 3, 4], "pool(max)", "3 of their parts are absent"),
        ("healpix = 2, pixels = p", [0, 30], "chebyshev(1)", "joins no two pixels"),
        ("healpix = 2", None, "lift(2)", "S2 has no `lift`"),
        ("healpix = 2", None, "spacing 2; mix(1)", "no `spacing`"),
        ("healpix = 2", None, "boundary zero; du/dt = diffusion(isotropic(1))", "no `boundary zero`"),
        ("healpix = 2", None, "boundary zero; chebyshev(1)", "no `boundary zero`"),
        ("healpix = 2", None, "du/dt = diffusion(isotropic(1)) - u", "takes only named terms"),
        ("healpix = 2", None, "du/dt = diffusion(isotropic(1e9))", "would do nothing"),
        ("healpix = 2", None, "window 1; du/dt = dilation(isotropic(1))", "only the centre"),
        ("healpix = 512", None, "window 31; du/dt = dilation(isotropic(1))", "more taps"),
        ("healpix = 2", None, "mix(1); space S2(2, order = ring); mix(1)", "does not fit"),
        ("equiangular = [3001, 4]", None, "time 100; du/dt = diffusion(isotropic(1))", "degree above"),
    ],
)
def test_a_refusal_names_its_cause(sampling, p, body, phrase):
    with pytest.raises(pdelang.Error, match=re.escape(phrase)):
        build(body, sampling, p=p)


@pytest.mark.parametrize(("group", "space"), [("SE(3)", "S2(4)"), ("SO(3)", "R3")])
def test_the_sphere_and_its_group_go_together(group, space):
    with pytest.raises(pdelang.SpecError, match="does not act on"):
        pdelang.loads(f"group {group}\nspace {space}\nlayer L(c) {{ mix(c) }}")


def test_a_wrong_pixel_count_is_refused():
    layer = build("mix(3); chebyshev(2)")
    with pytest.raises(
        pdelang.InputError, match="the 192 pixels of HEALPix at Nside 4 in nested order, got 48"
    ):
        layer(torch.zeros(1, 3, 48))
    layer.mix.register_forward_hook(lambda module, inputs, out: out[..., :48])
    with pytest.raises(pdelang.InputError, match=r"expected \[batch, channels, 192\]"):
        layer(torch.zeros(1, 3, 192))


def test_steps_go_on_after_project(interpreter):
    layer, u = build("project(max); mix(2); batchnorm(); u = max(u, 0)"), torch.randn(5, 3, 192)
    expected = torch.nn.functional.batch_norm(u.amax(2) @ layer.mix.weight.T, None, None, training=True)
    torch.testing.assert_close(interpreter.run(layer, u), expected.relu())


def test_a_large_array_of_points_survives_a_pickle(interpreter):
    layer = build("chebyshev(2)", "points = p", p=torch.tensor(fibonacci(30_000)))
    u = torch.randn(1, 3, 30_000)
    assert list(layer.state_dict()) == ["chebyshev.weight"]
    assert torch.equal(interpreter.run(pickle.loads(pickle.dumps(layer)), u), interpreter.run(layer, u))


def test_checking_builds_no_table():
    script = (
        "import sys, pdelang\n"
        "for layer in pdelang.builtin('sphere').layers.values(): layer.report(nside=512)\n"
        "assert not {'torch', 'scipy', 'astropy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
