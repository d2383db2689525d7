"""One suite of group laws for every group, against matrix functions and known counts."""

import itertools
import math

import numpy as np
import pytest
import sympy
import torch
from scipy.linalg import expm, logm

from pdelang.analysis.freezing import freeze, value_at
from pdelang.expression import Input
from pdelang.geometry.directions import ICOSPHERES, directions, icosphere
from pdelang.geometry.exponentials import exponentials
from pdelang.geometry.fibres import Axis, Lattice
from pdelang.geometry.grids import Grid
from pdelang.geometry.groups import affine_group, named_group
from pdelang.geometry.invariants import family_basis, invariant_members
from pdelang.geometry.spaces import space_of
from pdelang.runtime.reference.expressions import evaluate


def named(family, n, kind):
    return space_of(named_group(family, n), kind)


def affine(*matrices, kind="principal"):
    return space_of(affine_group([sympy.Matrix(matrix) for matrix in matrices]), kind)


M2, M3 = named("SE", 2, "M"), named("SE", 3, "M")
PRINCIPAL = [
    M2,
    named("E", 2, "M"),
    named("ST", 2, "principal"),
    named("ST", 3, "principal"),
    named("SIM", 2, "principal"),
    affine([[0, 1], [0, 0]]),
    affine([[1, 1], [0, 1]]),
    affine([[1, -3], [1, 0]]),
    affine([[1, 1], [1, 0]]),
    affine([[1, 0], [0, 0]], [[0, 0], [0, 1]]),
    affine([[0, 2], [0, 0]], [[1, 1], [0, 1]]),
]
FLAT = [named(family, n, "R") for family, n in [("T", 2), ("SE", 2), ("E", 3), ("SIM", 2)]]
SPACES = [*PRINCIPAL, M3, *FLAT]


def numbers(matrix, symbols, values):
    point = dict(zip(symbols, values, strict=True))
    matrix = sympy.Matrix(matrix)
    return np.array([value_at(entry, point) for entry in matrix]).reshape(matrix.shape)


def motion(linear, shift, corner):
    return np.block([[np.array(linear, float), np.reshape(shift, (-1, 1))], [np.zeros(len(shift)), corner]])


def algebra(space, velocity):
    n = space.group.dimensions
    linear = sum((h * g.matrix for h, g in zip(velocity[n:], space.fibre, strict=True)), np.zeros((n, n)))
    return motion(linear, velocity[:n], 0)


def pose(space, point):
    return motion(numbers(space.section, space.coordinates, point), point[: space.group.dimensions], 1)


def observed(space, element):
    """What the stabiliser leaves of a group element."""
    return element[:, -2:] if space is M3 else element if space.fibre else element[:, -1]


def somewhere(space):
    return np.random.default_rng(0).uniform(0.3, 1.1, len(space.coordinates))


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def grid_of(space, samples=5, step=0.4):
    n = space.group.dimensions
    axes = tuple(Axis(generator, "samples", samples, step, samples // 2) for generator in space.fibre)
    return Grid(space, directions(icosphere(42)) if space is M3 else Lattice(n, axes), (1.5, 2.0, 0.5)[-n:])


def orientations(count):
    return Grid(M2, Lattice(2, (Axis(M2.fibre[0], "orientations", count, 2 * math.pi / count),)), (1.0, 1.0))


@pytest.mark.parametrize(
    ("space", "vectors", "metrics"),
    [
        (named("T", 2, "R"), 2, 3),
        (named("T", 3, "R"), 3, 6),
        (named("SE", 1, "R"), 1, 1),
        (named("E", 1, "R"), 0, 1),
        (named("SE", 2, "R"), 0, 1),
        (named("SE", 3, "R"), 0, 1),
        (M2, 3, 6),
        (named("E", 2, "M"), 1, 4),
        (M3, 1, 5),
        (named("E", 3, "M"), 1, 4),
        (named("ST", 2, "R"), 0, 0),
        (named("SIM", 2, "R"), 0, 0),
        (named("SIM", 2, "principal"), 4, 10),
        (affine([[0, 1], [0, 0]], kind="R"), 1, 1),
        (affine([[0, -4], [sympy.sqrt(2), 0]], kind="R"), 0, 1),
    ],
    ids=str,
)
def test_counts_of_invariant_tensors(space, vectors, metrics):
    assert len(invariant_members(space, family_basis(space, "invariant"))) == vectors
    assert len(invariant_members(space, family_basis(space, "full"))) == metrics


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_origin_is_the_identity_and_each_field_follows_the_action(space):
    origin = [float(value) for value in space.origin.values()]
    np.testing.assert_allclose(pose(space, origin), np.eye(space.group.dimensions + 1), atol=1e-15)
    point = somewhere(space)
    for generator in space.group.generators:
        velocity = numbers(space.field(generator), space.coordinates, point).ravel()
        moved = slope(lambda t, velocity=velocity: pose(space, point + t * velocity))
        expected = motion(generator.linear, np.array(generator.shift, float), 0) @ pose(space, point)
        np.testing.assert_allclose(observed(space, moved), observed(space, expected), atol=1e-7)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_frame_multiplies_from_the_right_and_the_coframe_is_its_dual(space):
    point = somewhere(space)
    frame, coframe = (
        numbers(space.in_coordinates(sympy.Matrix(own)).jacobian(other), space.coordinates, point)
        for own, other in ((space.frame, space.partials), (space.coframe, space.differentials))
    )
    np.testing.assert_allclose(coframe @ frame.T, np.eye(len(point)), atol=1e-12)
    for velocity, unit in zip(frame, np.eye(len(point)), strict=True):
        moved = slope(lambda t, velocity=velocity: pose(space, point + t * velocity))
        expected = pose(space, point) @ algebra(space, unit)
        np.testing.assert_allclose(observed(space, moved), observed(space, expected), atol=1e-7)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_the_frame_changes_as_its_coordinate_expression_does(space):
    symbols = (*space.coordinates, *space.partials, *space.differentials)
    values = np.random.default_rng(1).uniform(0.3, 1.1, len(symbols))
    mixed = sympy.Add(*((i + 1) * symbol for i, symbol in enumerate((*space.frame, *space.coframe))))
    for symmetry in space.group.symmetries:
        both = [space.change(one, symmetry) for one in (mixed, space.in_coordinates(mixed))]
        np.testing.assert_allclose(*numbers(both, symbols, values), atol=1e-10)


@pytest.mark.parametrize("space", PRINCIPAL, ids=str)
def test_the_exponential_and_its_slopes_match_scipy(space):
    n, count = space.group.dimensions, len(space.frame)
    inputs = {symbol: Input(i) for i, symbol in enumerate(space.frame)}
    position = [freeze(part, inputs) for part in space.exponential(space.frame)[:n]]
    # Sizes on both sides of the switch from a series to a quotient.
    for size in (0.0, 1e-9, 1e-3, 4e-3, 0.3, -2.5, 7.0):
        velocity = np.array([0.7, -1.9, 0.4][:n] + [size, -0.6 * size][: count - n])
        values = torch.tensor(velocity, requires_grad=True)
        here, along = algebra(space, velocity), algebra(space, np.eye(count)[-1])
        both = expm(np.block([[here, along], [0 * here, here]]))
        reached = [evaluate(part, {}, values, values) for part in position]
        slopes = [torch.autograd.grad(part, values)[0][-1] for part in reached]
        np.testing.assert_allclose(torch.stack(reached).detach(), both[:n, n], 1e-10, 1e-10)
        np.testing.assert_allclose(slopes, both[:n, -1], 1e-7, 1e-7)
        power, mean = exponentials(here[:n, :n])
        np.testing.assert_allclose(motion(power, mean @ velocity[:n], 1), expm(here), 1e-11, 1e-11)


@pytest.mark.parametrize("space", PRINCIPAL, ids=str)
def test_samples_compose_and_invert_as_a_group(space):
    fibre = grid_of(space).fibre
    middle, identity = len(fibre.elements) // 2, np.eye(space.group.dimensions)
    np.testing.assert_allclose(fibre.elements @ fibre.inverses - identity, 0, atol=1e-13)
    assert (fibre.elements[middle] == identity).all()
    near = fibre.neighbours(3).sources
    for shift, f in itertools.product(range(near.shape[1]), near[middle]):
        product = fibre.elements[f] @ fibre.elements[near[middle, shift]]
        np.testing.assert_allclose(product, fibre.elements[near[f, shift]], atol=1e-13)


@pytest.mark.parametrize("space", [*PRINCIPAL, M3], ids=str)
def test_logarithms_match_scipy(space):
    grid, n = grid_of(space), space.group.dimensions
    neighbours, offset = grid.fibre.neighbours(3), np.array([2, -3, 1][:n])
    logarithms, elements = grid.logarithms(neighbours, offset[None]), grid.fibre.elements
    fibre = len(elements) // 2 + 1
    for source, logarithm in zip(neighbours.sources[fibre], logarithms[fibre, :, 0], strict=True):
        start = motion(elements[fibre], np.zeros(n), 1)
        relative = np.linalg.solve(start, motion(elements[source], (offset * grid.spacing)[::-1], 1))
        reached = expm(algebra(space, logarithm))
        np.testing.assert_allclose(observed(space, reached), observed(space, relative), atol=1e-11)
        np.testing.assert_allclose(algebra(space, logarithm), logm(reached), atol=1e-11)


def test_half_a_turn_counts_once():
    grid = orientations(4)
    neighbours = grid.fibre.neighbours(9)
    assert sorted(neighbours.sources[0]) == [0, 1, 2, 3]
    reached = expm(algebra(M2, grid.logarithms(neighbours, np.array([[1, 2]]))[0, -1, 0]))
    np.testing.assert_allclose(reached, pose(M2, [2, 1, math.pi]), atol=1e-12)


@pytest.mark.parametrize("count", [4, 8, 12, 20])
def test_frames_are_exactly_symmetric_under_quarter_turns(count):
    cosine, sine = orientations(count).fibre.elements[:, :, 0].T
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(2j * np.pi * np.arange(count) / count))
    assert (np.roll(sine, -count // 4) == cosine).all()
    assert (np.roll(cosine, -count // 4) == -sine).all()


@pytest.mark.parametrize("count", ICOSPHERES)
def test_icospheres_are_triangulated_and_leave_out_the_antipode(count):
    sphere = directions(icosphere(count))
    assert (len(sphere.points), len(sphere.edges)) == (count, 3 * count - 6)
    assert sphere.neighbours(3).present.sum(axis=1).tolist() == [6] * 12 + [7] * (count - 12)
    assert (sphere.neighbours(63).present.sum(axis=1) == count - 1).all()
    np.testing.assert_allclose(sphere.elements @ sphere.inverses - np.eye(3), 0, atol=1e-15)
    np.testing.assert_allclose(np.linalg.det(sphere.elements), 1)
