"""How a rotation moves a field on S2, and under which rotations a model is measured."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdelang.errors import InputError
from pdelang.geometry import laplacians, meshes
from pdelang.geometry.sphere_grid import SphereSpace
from pdelang.nn.symmetries import AXES, GENERIC_AMOUNT, Matrix, permutation_name, signed_permutations

_SAME = 1e-9
_NEIGHBOURS, _DEGREE, _ROWS_AT_ONCE = 24, 3, 1 << 13


def pixel_symmetries(spaces: Sequence[SphereSpace]) -> dict[str, Matrix]:
    """Those of the cube's turns, and of the turns by one column, that keep every sphere's pixels."""
    turns = {permutation_name(g): g for g in signed_permutations(3) if np.linalg.det(g) > 0}
    if (columns := math.gcd(*(space.sphere.copies for space in spaces))) > 1:
        turns[f"turn by {360 / columns:.3g}° about z"] = _turn(2, 2 * math.pi / columns)
    distinct = {space.sphere.samples: space for space in spaces}.values()
    return {
        name: g for name, g in sorted(turns.items()) if all(_sources(one, g) is not None for one in distinct)
    }


def generic_turns() -> dict[str, Matrix]:
    degrees = math.degrees(GENERIC_AMOUNT)
    return {
        f"turn by {degrees:.0f}° about {name}": _turn(axis, GENERIC_AMOUNT) for axis, name in enumerate(AXES)
    }


def holding(name: str, u: Tensor, spaces: Sequence[SphereSpace]) -> SphereSpace:
    """The first of the spheres that the field fits."""
    for space in spaces:
        if u.shape[2:] == (space.layout.pixels,):
            return space
    counts = " or ".join(dict.fromkeys(str(space.layout.pixels) for space in spaces))
    raise InputError(f"Expected {name} to be [batch, channels, {counts}], on S2, got {list(u.shape)}.")


def is_whole(space: SphereSpace) -> bool:
    sphere = space.sphere.samples
    if sphere.vectors:
        return len(meshes.triangles(sphere)) == 2 * sphere.pixels - 4
    return not sphere.subset or sphere.pixels == 12 * sphere.nside**2


def turned(space: SphereSpace, u: Tensor, g: Matrix) -> Tensor:
    """The field under g. Off the pixels, it is a cubic fitted to the values around each point."""
    from scipy.spatial import KDTree

    if (sources := _sources(space, g)) is not None:
        return u[..., torch.as_tensor(sources, device=u.device)]
    # Where pixels crowd, as around a pole, the nearest would all lie on one line.
    cells = np.floor(space.points / (0.4 * laplacians.spacing(space.sphere)))
    spread = np.unique(cells, axis=0, return_index=True)[1]
    tree, count, parts = KDTree(space.points[spread]), min(_NEIGHBOURS, len(spread)), []
    for wanted in np.array_split(space.points @ g, -(-len(space.points) // _ROWS_AT_ONCE)):
        near = spread[tree.query(wanted, count)[1]]
        weights = u.new_tensor(_fitted_weights(wanted, space.points[near]))
        parts.append((u[..., torch.as_tensor(near, device=u.device)] * weights).sum(-1))
    return torch.cat(parts, -1)


def _sources(space: SphereSpace, g: Matrix) -> NDArray[np.intp] | None:
    """The pixel that g takes to each pixel, if it keeps them."""
    from scipy.spatial import KDTree

    tree = KDTree(space.points)
    if tree.query(space.points[:: len(space.points) // 16 + 1] @ g)[0].max() > _SAME:
        return None
    distances, sources = tree.query(space.points @ g)
    if distances.max() > _SAME:
        return None
    if (columns := space.sphere.copies) > 1:
        # The copies of a pole follow the ring beside them, so that none is lost.
        for pole, ring in ((0, columns), (len(sources) - columns, len(sources) - 2 * columns)):
            sources[pole : pole + columns] = (
                sources[pole] // columns * columns + sources[ring : ring + columns] % columns
            )
    return np.asarray(sources)


def _fitted_weights(wanted: NDArray[np.float64], near: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weighted least squares in each wanted point's tangent plane: `[point, neighbour]`."""
    first = np.cross(wanted, np.eye(3)[np.abs(wanted).argmin(1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    squared = ((near - wanted[:, None]) ** 2).sum(-1)
    reach = squared.max(1, keepdims=True)
    x, y = ((near * axis[:, None]).sum(-1) / np.sqrt(reach) for axis in (first, np.cross(wanted, first)))
    basis = np.stack([x**i * y**j for i in range(_DEGREE + 1) for j in range(_DEGREE + 1 - i)], -1)
    weighed = basis * np.exp(-10 * squared / reach)[..., None]
    ridge = 1e-12 * np.eye(basis.shape[-1])
    return np.asarray(np.linalg.solve(weighed.swapaxes(1, 2) @ basis + ridge, weighed.swapaxes(1, 2))[:, 0])


def _turn(axis: int, angle: float) -> Matrix:
    from scipy.spatial.transform import Rotation

    return np.asarray(Rotation.from_rotvec(angle * np.eye(3)[axis]).as_matrix())
