"""The bases in which `lift` and `convolve` train their kernels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import checked, limits
from pdelang.analysis.calls import origin
from pdelang.errors import SpecError
from pdelang.geometry.fibres import Lattice, Neighbours
from pdelang.geometry.grids import SLACK, Grid
from pdelang.ir.algebra import LINEAR
from pdelang.lowering.runs import correlation
from pdelang.lowering.windows import WindowError, neighbours_within

# Narrower bumps resolve finer detail, but alias when they turn off the grid.
_BUMP_WIDTH = 0.6
# The share of the kernel's radius that is not tapered.
_FLAT_SHARE = 0.375


@dataclass(frozen=True)
class _Factor:
    """The functions of one part of the relative pose. `values` starts with one axis for all of `shape`."""

    shape: tuple[int, ...]
    values: NDArray[np.float64]


def lift(step: checked.Lifting) -> ir.Lift:
    spatial = _in_space(step)
    coefficients, basis = spatial.shape, spatial.values
    if _has_chiral_basis(step.grid):
        coefficients, basis = _mirrored(basis, step.size, np.zeros(1, dtype=np.int64))
    return ir.Lift(step.in_channels, step.out_channels, step.grid.layout, step.boundary, coefficients, basis)


def convolve(step: checked.Convolution) -> ir.Convolve:
    grid = step.grid
    try:
        neighbours = neighbours_within(grid, step.size)
    except WindowError as error:
        raise SpecError(f"this kernel {error}", step.node.span, ("use a smaller size",)) from None
    linear = step.algebra == LINEAR
    along = _along_fibre(grid, neighbours, step.size, linear)
    spatial = _in_space(step, linear)
    coefficients = (*along.shape, *spatial.shape)
    ties = np.arange(math.prod(coefficients))
    if _has_chiral_basis(grid):
        # Row 0 has the shifts modulo a full turn, and the coefficients follow them in rising order.
        turns = neighbours.sources[0, np.argsort(neighbours.logarithms[0, :, 0])]
        opposites = ((turns[:, None] + turns) % len(neighbours.sources) == 0).argmax(axis=1)
        coefficients, members = _mirrored(np.eye(len(ties)), step.size, opposites)
        ties = members.argmax(axis=0)
    sources = tuple(map(tuple, neighbours.sources.tolist()))
    sampled = ir.Convolve(
        step.in_channels,
        step.out_channels,
        step.bias,
        grid.layout,
        step.boundary,
        coefficients,
        sources,
        ties.reshape(len(along.values), -1),
        np.broadcast_to(along.values, (len(along.values), *neighbours.sources.shape))
        * (grid.measure(neighbours) if linear else neighbours.present),
        spatial.values,
    )
    return replace(sampled, correlation=correlation(sampled, step.algebra, origin(step.node)))


def _along_fibre(grid: Grid, neighbours: Neighbours, size: int, linear: bool) -> _Factor:
    """`[coefficient, fibre or 1, neighbour]`: one for each shift, or on the sphere for each ring."""
    if isinstance(grid.fibre, Lattice):
        shifts = grid.fibre.shifts(size)
        rising = sorted(range(len(shifts)), key=lambda neighbour: shifts[neighbour].tolist())
        return _Factor(
            tuple(len(axis.shifts(size)) for axis in grid.fibre.axes), np.eye(len(shifts))[rising, None]
        )
    angles = np.linalg.norm(neighbours.logarithms, axis=-1) / grid.fibre.steps[0]
    rings = min(size // 2, round(angles.max())) + 1
    return _Factor((rings,), (_bumps if linear else _hats)(angles, np.arange(rings)))


def _in_space(step: checked.Lifting | checked.Convolution, linear: bool = True) -> _Factor:
    """`[coefficient, fibre, *extents]`, with the stabiliser's turns built in.

    In a semiring 0 is a weight like any other, so the basis interpolates, and ends abruptly with the window.
    """
    grid, size = step.grid, step.size
    space, dimensions = grid.space, len(grid.spacing)
    turning = bool(space.group.linear_generators or space.group.mirrors)
    # A tapered kernel is zero from (size + 1)/2 on, so the samples at that radius are left out.
    radius = (size + 1) / 2 * (1 - 2 * SLACK) if turning and linear else size / 2
    extents = tuple(2 * reach + 1 for reach in grid.reach(radius))
    if size > 1 and max(extents) == 1:
        message = "at this spacing the kernel covers a single sample, so it would see no neighbour"
        raise SpecError(message, step.node.span, ("the size is in the units of `spacing`: use a larger one",))
    # The stabiliser turns this many of the frame's first axes, so only the distance within them counts.
    fixed = space.group.linear_generators[len(space.fibre) :]
    turned = (2 if space.fibre else dimensions) if fixed or (turning and not space.fibre) else 0
    rings = np.arange((size + 1) // 2)
    shape = (*[size] * (dimensions - turned), *([len(rings)] if turned else [])) if turning else extents
    if math.prod((*shape, grid.fibres or 1, *extents)) > limits.MAX_BASIS:
        message = f"this kernel's basis has more numbers than the limit of {limits.MAX_BASIS:,}"
        notes = ("use a smaller size, fewer samples of the fibre, or a larger spacing",)
        raise SpecError(message, step.node.span, notes)
    if not turning:
        return _Factor(shape, np.eye(math.prod(extents)).reshape(-1, 1, *extents))

    positions = grid.in_frames(grid.box(radius))
    relative, bumps = _lengths(positions) / radius, _bumps if linear else _hats
    basis = (_taper(relative) if linear else (relative <= 1 + SLACK).astype(np.float64))[None]
    for axis in range(dimensions - 1, turned - 1, -1):
        basis = _outer(basis, bumps(positions[..., axis], np.arange(size) - size // 2))
    if turned:
        basis = _outer(basis, bumps(_lengths(positions[..., :turned]), rings))
    # A kernel that is stretched over more samples weighs each of them less.
    if linear and any(generator.matrix.trace() for generator in space.fibre):
        basis = basis / np.abs(np.linalg.det(grid.fibre.elements))[:, None]
    return _Factor(shape, basis.reshape(*basis.shape[:2], *extents))


def _has_chiral_basis(grid: Grid) -> bool:
    """Whether the group has a mirror that the kernel's rings do not respect already."""
    return bool(grid.space.group.mirrors) and grid.space.name == "M2"


def _mirrored(
    basis: NDArray[np.float64], size: int, opposites: NDArray[np.int64]
) -> tuple[tuple[int, ...], NDArray[np.float64]]:
    """Joins each row of coefficients with its mirror image: the other side, at the opposite shift."""
    rows = basis.reshape(len(opposites) * size, size, *basis.shape[1:])
    images = (opposites[:, None] * size + np.arange(size)[::-1]).ravel().tolist()
    joined = [rows[row] + rows[image] * (row != image) for row, image in enumerate(images) if row >= image]
    return (len(joined), size), np.concatenate(joined)


def _outer(slow: NDArray[np.float64], fast: NDArray[np.float64]) -> NDArray[np.float64]:
    return (slow[:, None] * fast).reshape(-1, *fast.shape[1:])


def _lengths(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Summed in sorted order, a length is the same to the last bit when axes are swapped."""
    lengths: NDArray[np.float64] = np.sqrt(np.sort(positions**2, axis=-1).sum(axis=-1))
    return lengths


def _bumps(positions: NDArray[np.float64], centres: NDArray[np.int64]) -> NDArray[np.float64]:
    """Gaussians that sum to about 1, along a new first axis. Far tails are cut, to avoid subnormal floats."""
    deviations = (positions - centres[:, None, None]) / _BUMP_WIDTH
    bumps = np.exp(-(deviations**2) / 2) / (_BUMP_WIDTH * math.sqrt(2 * math.pi))
    return np.where(bumps < 1e-8, 0.0, bumps)


def _hats(positions: NDArray[np.float64], centres: NDArray[np.int64]) -> NDArray[np.float64]:
    """Linear interpolation between the centres, along a new first axis. Past the last, its value goes on."""
    hats = 1 - np.abs(positions.clip(centres[0], centres[-1]) - centres[:, None, None])
    return np.where(hats < SLACK, 0.0, hats)


def _taper(relative_radius: NDArray[np.float64]) -> NDArray[np.float64]:
    progress = np.clip((relative_radius - _FLAT_SHARE) / (1 - _FLAT_SHARE), 0, 1)
    taper: NDArray[np.float64] = (1 + np.cos(np.pi * progress)) / 2
    return taper
