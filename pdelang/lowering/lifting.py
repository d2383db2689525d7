"""The basis in which `lift` trains its kernel."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import checked, limits
from pdelang.errors import SpecError
from pdelang.geometry.grids import SLACK
from pdelang.geometry.invariants import stabiliser

# Narrower bumps resolve finer detail, but alias when they turn off the grid.
_BUMP_WIDTH = 0.6
# The share of the kernel's radius that is not tapered.
_FLAT_SHARE = 0.375


def lift(step: checked.Lifting) -> ir.Lift:
    grid, size = step.grid, step.size
    turns = bool(grid.space.group.linear_generators)
    # A tapered kernel is zero from (size + 1)/2 on, so the samples at that radius are left out.
    radius = (size + 1) / 2 * (1 - 2 * SLACK) if turns else size / 2
    extents = tuple(2 * reach + 1 for reach in grid.reach(radius))
    is_radial = bool(stabiliser(grid.space))
    coefficients = extents if not turns else ((size + 1) // 2,) if is_radial else (size, size)
    if math.prod((*coefficients, grid.fibres or 1, *extents)) > limits.MAX_LIFT_BASIS:
        message = f"this kernel's basis has more numbers than the limit of {limits.MAX_LIFT_BASIS:,}"
        raise SpecError(message, step.node.span, ("use a smaller size or a larger spacing",))

    positions = grid.in_frames(grid.box(radius))
    # Summed in sorted order, the distance is the same to the last bit when axes are swapped.
    distances = np.sqrt(np.sort(positions**2, axis=-1).sum(axis=-1))
    if not turns:
        basis = np.eye(math.prod(extents))
    elif is_radial:
        basis = _bumps(distances, np.arange(coefficients[0])) * _taper(distances / radius)
    else:
        along, across = (_bumps(positions[..., axis], np.arange(size) - size // 2) for axis in (0, 1))
        basis = across[:, None] * along * _taper(distances / radius)
    basis = basis.reshape(math.prod(coefficients), grid.fibres or 1, *extents)
    return ir.Lift(step.in_channels, step.out_channels, grid.layout, step.boundary, coefficients, basis)


def convolve(step: checked.Convolution) -> ir.Convolve:
    grid = step.grid
    spatial = lift(checked.Lifting(step.node, grid, step.boundary, 1, 1, step.size))
    shifts, fibres = grid.fibre_shifts(step.size), grid.fibres or 1
    sources = tuple(tuple((fibre + shift) % fibres for shift in shifts) for fibre in range(fibres))
    basis = np.einsum("sn,kf...->skfn...", np.equal.outer(sorted(shifts), shifts), spatial.basis)
    coefficients = (len(shifts), *spatial.coefficients) if grid.fibres else spatial.coefficients
    basis = basis.reshape(-1, *basis.shape[2:])
    return ir.Convolve(
        step.in_channels,
        step.out_channels,
        step.bias,
        grid.layout,
        step.boundary,
        coefficients,
        sources,
        basis,
    )


def _bumps(positions: NDArray[np.float64], centres: NDArray[np.int64]) -> NDArray[np.float64]:
    """Gaussians that sum to about 1, along a new first axis. Far tails are cut, to avoid subnormal floats."""
    deviations = (positions - centres[:, None, None]) / _BUMP_WIDTH
    bumps = np.exp(-(deviations**2) / 2) / (_BUMP_WIDTH * math.sqrt(2 * math.pi))
    return np.where(bumps < 1e-8, 0.0, bumps)


def _taper(relative_radius: NDArray[np.float64]) -> NDArray[np.float64]:
    progress = np.clip((relative_radius - _FLAT_SHARE) / (1 - _FLAT_SHARE), 0, 1)
    taper: NDArray[np.float64] = (1 + np.cos(np.pi * progress)) / 2
    return taper
