"""Frames, exp, log and invariant families, against matrix functions and known counts."""

import math

import numpy as np
import pytest
import sympy
from scipy.linalg import expm, logm

from pdelang.geometry.grids import Grid
from pdelang.geometry.groups import named_group
from pdelang.geometry.invariants import family_basis, invariant_members
from pdelang.geometry.spaces import space_of

SE2 = named_group("SE", 2)
M2 = space_of(SE2, SE2.linear_generators[0])


def pose(x, y, theta):
    return np.array(
        [[math.cos(theta), -math.sin(theta), x], [math.sin(theta), math.cos(theta), y], [0, 0, 1]]
    )


def algebra(a, b, angle):
    return np.array([[0, -angle, a], [angle, 0, b], [0, 0, 0]])


@pytest.mark.parametrize(
    ("space", "vectors", "metrics"),
    [
        (space_of(named_group("T", 2), None), 2, 3),
        (space_of(named_group("T", 3), None), 3, 6),
        (space_of(named_group("SE", 1), None), 1, 1),
        (space_of(SE2, None), 0, 1),
        (space_of(named_group("SE", 3), None), 0, 1),
        (M2, 3, 6),
        (space_of(named_group("ST", 2), None), 0, 0),
        (space_of(named_group("SIM", 2), None), 0, 0),
    ],
    ids=str,
)
def test_counts_of_invariant_tensors(space, vectors, metrics):
    assert len(invariant_members(space, family_basis(space, "invariant"))) == vectors
    assert len(invariant_members(space, family_basis(space, "full"))) == metrics


@pytest.mark.parametrize("angle", [0.0, 1e-9, 0.3, -2.5, 7.0])
def test_exponential_matches_scipy(angle):
    end = [float(part) for part in M2.exponential([sympy.Float(v) for v in (0.7, -1.9, angle)])]
    np.testing.assert_allclose(pose(*end), expm(algebra(0.7, -1.9, angle)), atol=1e-12)


@pytest.mark.parametrize("orientations", [5, 8])
def test_logarithms_match_scipy(orientations):
    grid = Grid(M2, orientations, (2.0, 0.5))
    shifts, offsets = (0, -1, 2), np.array([[0, 0], [1, -2], [-3, 1]])
    logarithms = grid.logarithms(shifts, offsets)
    step = 2 * math.pi / orientations
    for fibre, i, j in np.ndindex(logarithms.shape[:3]):
        target = pose(0.5 * offsets[j, 1], 2 * offsets[j, 0], (fibre + shifts[i]) * step)
        expected = logm(np.linalg.inv(pose(0, 0, fibre * step)) @ target)
        np.testing.assert_allclose(algebra(*logarithms[fibre, i, j]), expected, atol=1e-12)


def test_half_a_turn_counts_once_and_has_opposite_logarithms():
    grid = Grid(M2, 4, (1.0, 1.0))
    assert sorted(shift % 4 for shift in grid.fibre_shifts(9)) == [0, 1, 2, 3]
    both = grid.logarithms((2, -2), np.array([[1, 2]]))
    np.testing.assert_allclose(both[:, 0], -both[:, 1], atol=1e-13)
    np.testing.assert_allclose(expm(algebra(*both[0, 0, 0])), pose(2, 1, math.pi), atol=1e-12)


@pytest.mark.parametrize("orientations", [4, 8, 12, 20])
def test_frames_are_exactly_symmetric_under_quarter_turns(orientations):
    cosine, sine = np.array(Grid(M2, orientations, (1.0, 1.0)).turns()).T
    np.testing.assert_allclose(
        cosine + 1j * sine, np.exp(2j * np.pi * np.arange(orientations) / orientations)
    )
    assert (np.roll(sine, -orientations // 4) == cosine).all()
    assert (np.roll(cosine, -orientations // 4) == -sine).all()
