"""Symmetries that the grid shares with the group hold to rounding, and those outside the group do not."""

import itertools

import numpy as np
import pytest
import torch

from tests.layers.cases import layer_of
from tests.spaces.oracle import EVERY_KIND

TETRAHEDRAL = [
    np.roll(np.diag([a, b, a * b]), turn, axis=0)
    for a, b, turn in itertools.product((1, -1), (1, -1), range(3))
]
QUARTER_TURN, MIRROR = np.array([[0, -1], [1, 0]]), np.diag([1, -1])
STEPS = [
    "vector c = invariant; du/dt = convection(c)",
    "metric G = full; window 3; du/dt = diffusion(G, 1, true) + diffusion(G, 0.5) + diffusion(G, 0.8)",
    "metric G = full; window 3; du/dt = dilation(G) + erosion(G, 2, log(2)) + dilation(G, 1)",
    "lift(2, 5)",
    "convolve(3)",
    "convolve(5, 2); project(sum)",
]


def moved(u, g, space):
    """The field under a signed permutation g of the coordinates x, y, z."""
    n = len(g)
    u = u.movedim([-1 - int(j) for j in np.abs(g).argmax(axis=1)], [-1 - i for i in range(n)])
    u = u.flip([-1 - i for i in range(n) if g[i].sum() < 0])
    if not space.layout.fibres:
        return u
    samples = space.points[:, :, None] if space.elements is None else space.elements
    sources = np.abs((g @ samples) - samples[:, None]).sum(axis=(2, 3)).argmin(axis=1)
    return u.flatten(2, -1 - n)[:, :, sources].reshape(u.shape)


def error(backend, layer, symmetries):
    program = layer.program
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    u = torch.randn(2, *program.layout.fibre_shape, *(3, 4, 5)[-program.layout.dimensions :])[None]
    expected = backend.run(layer, u)
    differences = (
        backend.run(layer, moved(u, g, program.input)) - moved(expected, g, program.output)
        for g in symmetries
    )
    return max(float(difference.abs().max() / expected.abs().max()) for difference in differences)


@pytest.mark.parametrize("body", STEPS)
def test_the_12_shared_rotations_commute_on_m3(body, interpreter):
    layer = layer_of(body, "M3(orientations = 42)", "SE(3)", dtype=torch.float32)
    assert error(interpreter, layer, TETRAHEDRAL) < 1e-5


@pytest.mark.parametrize("orientations", [4, 8])
@pytest.mark.parametrize("body", STEPS)
def test_mirrors_commute_under_e2_and_not_under_se2(body, orientations, interpreter):
    mirrored, chiral = (
        layer_of(body, f"M2({orientations})", g, dtype=torch.float32) for g in ("E(2)", "SE(2)")
    )
    assert error(interpreter, mirrored, [MIRROR, QUARTER_TURN @ MIRROR, QUARTER_TURN]) < 1e-5
    assert error(interpreter, chiral, [MIRROR]) > 1e-3


@pytest.mark.parametrize(
    ("group", "space", "body", "g"),
    [
        ("E(1)", "R1", "lift(2, 5); convolve(5)", -np.eye(1)),
        ("E(2)", "R2", "lift(2, 5); convolve(5)", MIRROR),
        ("SE(2)", "R2", "convolve(5, 3)", QUARTER_TURN),
        ("E(2)", "M2(5)", "lift(2, 5); convolve(7)", MIRROR),
        ("E(3)", "M3(12)", f"lift(2, 3); {EVERY_KIND}; convolve(3)", -np.eye(3)),
        ("SIM(2)", "principal(2, 1.5, 4)", f"lift(2, 3); {EVERY_KIND}; convolve(3)", QUARTER_TURN),
    ],
)
def test_other_exact_symmetries(group, space, body, g, interpreter):
    assert error(interpreter, layer_of(body, space, group, dtype=torch.float32), [g]) < 1e-5
