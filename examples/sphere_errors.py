"""Measures each Laplacian's equivariance error, and plots it against its cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from scipy.special import eval_legendre

import pdelang
from pdelang.geometry.sphere_grid import SphereSpace
from pdelang.nn.sphere_action import turned

LAPLACIANS = (
    "hkg(neighbours = 8)",
    "hkg(neighbours = 20)",
    "hkg(neighbours = 40)",
    "hkg(threshold = 0.01)",
    "lumped",
    "fem",
    "cotan",
)
# The sparse products in the solve of `fem`, in float32.
SOLVE = 15
ROTATIONS, SIGNALS = 6, 8


class Measurement(NamedTuple):
    """`products` counts the multiplications in one use of the Laplacian. `errors` has one for each degree."""

    nonzeros_per_row: float
    products: int
    errors: list[float]


def space_of(sampling: str, laplacian: str) -> SphereSpace:
    spec = pdelang.loads(
        f"group SO(3)\nspace S2({sampling}, laplacian = {laplacian})\nlayer L(c) {{ mix(c) }}"
    )
    space = spec.L.lower(1).space
    assert isinstance(space, SphereSpace)
    return space


def measure(
    sampling: str, degrees: Sequence[int], laplacians: Sequence[str] = LAPLACIANS
) -> dict[str, Measurement]:
    """The mean of ‖R L f − L R f‖ / ‖L f‖ over random rotations R and random f of one harmonic degree.

    A sum of zonal harmonics turns exactly, so only the part of L f that is no multiple of f is interpolated.
    """
    spaces = [space_of(sampling, laplacian) for laplacian in laplacians]
    points, areas, random = spaces[0].points, spaces[0].areas, np.random.default_rng(0)
    errors = []
    for rotation in Rotation.random(ROTATIONS, random).as_matrix():
        plain, moved = [], []
        for degree in degrees:
            centres = Rotation.random(16, random).apply([0, 0, 1])
            amounts = random.normal(size=(len(centres), SIGNALS))
            plain.append(eval_legendre(degree, points @ centres.T) @ amounts)
            moved.append(eval_legendre(degree, points @ rotation @ centres.T) @ amounts)
        f, moved_f = np.hstack(plain), np.hstack(moved)
        lf, l_moved_f = (np.stack([space.laplacian @ one for space in spaces]) for one in (f, moved_f))
        multiple = (areas @ (lf * f) / (areas @ f**2))[:, None]
        rest = turned(spaces[0], torch.tensor(lf - multiple * f).mT.contiguous(), rotation).mT.numpy()
        errors.append(np.sqrt(areas @ (multiple * moved_f + rest - l_moved_f) ** 2 / (areas @ lf**2)))
    means = np.mean(errors, 0).reshape(len(spaces), len(degrees), SIGNALS).mean(2)
    results = {}
    for name, space, row in zip(laplacians, spaces, means.tolist(), strict=True):
        nonzeros = space.nonzeros
        results[name] = Measurement(nonzeros / len(points), nonzeros * (1 + SOLVE * (name == "fem")), row)
    return results


def plot(studies: Mapping[str, Sequence[Mapping[str, Measurement]]], degree: int, file: Path) -> None:
    """A panel for each grid, and in it a line through the resolutions for each Laplacian."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * len(studies), 4.5), layout="constrained")
    panels = figure.subplots(1, len(studies), sharey=True, squeeze=False)[0]
    for axes, (title, resolutions) in zip(panels, studies.items(), strict=True):
        for name in resolutions[0]:
            costs, errors = zip(
                *((one[name].products, one[name].errors[0]) for one in resolutions), strict=True
            )
            axes.loglog(costs, errors, "o-", label=name)
        axes.set(title=title, xlabel="multiplications in one use of the Laplacian")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(f"equivariance error at degree {degree}")
    panels[-1].legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(file, dpi=120)
