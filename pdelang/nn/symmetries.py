"""Finds, from a space's generators and fibres, the linear maps under which a model is measured."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from pdelang import ir

# Acts on (x, y, z), in the units of the spacing.
Matrix: TypeAlias = NDArray[np.float64]

AXES = "xyz"
# How far each generator of norm 1 is followed. 23° is about half a step of 8 orientations, their worst case.
GENERIC_AMOUNT = 0.4
_TOLERANCE = 1e-6


def grid_symmetries(spaces: Sequence[ir.Space]) -> dict[str, Matrix]:
    """The signed permutations of the axes in the first space's group that keep every space's samples."""
    found = {}
    for g in signed_permutations(spaces[0].layout.dimensions):
        if _is_in_group(g, spaces) and all(_keeps(g, one) for one in spaces):
            found[permutation_name(g)] = g
    return dict(sorted(found.items()))


def signed_permutations(n: int) -> Iterator[Matrix]:
    """All but the identity."""
    for order, signs in itertools.product(
        itertools.permutations(range(n)), itertools.product((1, -1), repeat=n)
    ):
        if not _equal(g := np.eye(n)[list(order)] * np.array(signs)[:, None], np.eye(n)):
            yield g


def permutation_name(g: Matrix) -> str:
    images = ", ".join("-" * int(row.sum() < 0) + AXES[np.abs(row).argmax()] for row in g)
    kind = "mirror" if np.linalg.det(g) < 0 else f"turn by {_degrees(g):.0f}°"
    return f"{kind}: ({', '.join(AXES[: len(g)])}) to ({images})"


def off_grid_maps(spaces: Sequence[ir.Space], ends: Sequence[ir.Space]) -> dict[str, Matrix]:
    """A step along each axis of the fibres, and a generic amount of each generator.

    `ends` are the spaces of the input and the output. Fibres that are group elements are not interpolated.
    """
    maps = [step for space in spaces for step in _fibre_steps(space)]
    if all(space.elements is None for space in ends):
        for generator in spaces[0].generators:
            scaled = GENERIC_AMOUNT * generator / np.linalg.norm(generator, 2)
            maps.append(torch.linalg.matrix_exp(torch.from_numpy(scaled)).numpy())
    exact = grid_symmetries(spaces).values()
    return {_name(g): g for g in maps if not any(_equal(g, known) for known in exact)}


def fibre_sources(g: Matrix, space: ir.Space) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each fibre f, the fibre nearest to g⁻¹ f, and whether it is g⁻¹ f itself."""
    fibres = space.elements if space.points is None else space.points[..., None]
    if fibres is None:
        return np.zeros(1, np.intp), np.ones(1, np.bool_)
    distances = np.linalg.norm((np.linalg.inv(g) @ fibres)[:, None] - fibres, axis=(2, 3))
    return distances.argmin(1), distances.min(1) <= _TOLERANCE * np.linalg.norm(fibres, axis=(1, 2))


def _keeps(g: Matrix, space: ir.Space) -> bool:
    spacing = np.array(space.spacing[::-1])
    return _equal(np.abs(g) @ spacing / spacing, 1) and bool(fibre_sources(g, space)[1].all())


def _is_in_group(g: Matrix, spaces: Sequence[ir.Space]) -> bool:
    """`g` is orthogonal."""
    space, n = spaces[0], len(g)
    # Whatever takes one element of a group to another is an element itself.
    if any(one.group == space.group and one.elements is not None and _keeps(g, one) for one in spaces):
        return True
    if np.linalg.det(g) < 0:
        if not space.mirrored:
            return False
        g = g @ np.diag([-1.0, 1, 1][:n])
    if _equal(g, np.eye(n)):
        return True
    wanted = np.cross(np.eye(3), _axis(g))[:n, :n].ravel()
    span = space.generators.reshape(-1, n * n).T
    return _equal(span @ np.linalg.pinv(span) @ wanted, wanted)


def _fibre_steps(space: ir.Space) -> Iterator[Matrix]:
    shape = space.layout.fibre_shape
    if space.elements is not None:
        for axis in (axis for axis, length in enumerate(shape) if length > 1):
            yield space.elements[math.prod(shape[axis + 1 :])] @ np.linalg.inv(space.elements[0])
    elif space.points is not None and space.layout.dimensions == 2 and len(space.points) > 1:
        turn = complex(*space.points[1]) / complex(*space.points[0])
        yield np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])


def _name(g: Matrix) -> str:
    n = len(g)
    if _equal(g.T @ g, np.eye(n)) and n > 1:
        direction = np.abs(_axis(g))
        return f"turn by {_degrees(g):.0f}°" + (f" about {AXES[direction.argmax()]}" if n == 3 else "")
    if _equal(g, g[0, 0] * np.eye(n)):
        return f"scaling by {g[0, 0]:.3g}"
    kind = "shear" if _equal(np.linalg.matrix_power(g - np.eye(n), n), 0) else "linear map"
    return f"{kind} {(g.round(3) + 0.0).tolist()}"


def _axis(rotation: Matrix) -> NDArray[np.float64]:
    """The direction in space that a rotation fixes: z, for one of the plane."""
    if len(rotation) < 3:
        return np.array([0.0, 0, 1])
    fixed: NDArray[np.float64] = np.linalg.svd(rotation - np.eye(3))[2][-1]
    return fixed


def _degrees(rotation: Matrix) -> float:
    if len(rotation) == 2:
        return math.degrees(math.atan2(rotation[1, 0], rotation[0, 0])) % 360
    return math.degrees(math.acos(np.clip((np.trace(rotation) - 1) / 2, -1, 1)))


def _equal(one: NDArray[np.float64], other: NDArray[np.float64] | float) -> bool:
    return bool(np.allclose(one, other, rtol=0, atol=_TOLERANCE))
