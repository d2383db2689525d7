"""Convection, as interpolation at p · exp(−t c)."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np
import sympy
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.arithmetic import exact
from pdelang.analysis.freezing import freeze
from pdelang.expression import Expression, Input
from pdelang.geometry.fibres import Lattice
from pdelang.geometry.grids import Grid


def interpolation(
    equation: checked.Convection, duration: float, grid: Grid, leaves: Mapping[sympy.Symbol, Expression]
) -> tuple[NDArray[np.int64], tuple[ir.Tap, ...], ir.Interpolation]:
    """The sources, the taps and their weights."""
    # Placeholders keep sympy from rewriting the components inside sinc.
    motion = [-exact(duration) * component for component in equation.velocity]
    placeholders = [part if part.is_Atom else sympy.Symbol(f"motion.{i}") for i, part in enumerate(motion)]
    dimensions = len(grid.spacing)
    end = grid.space.exponential(placeholders)
    frame, columns = _frame(grid.fibre.elements, [length != 0 for length in end[:dimensions]])
    known = {**leaves, **{symbol: Input(index) for index, symbol in enumerate(columns)}}
    known |= {name: freeze(part, leaves) for name, part in zip(placeholders, motion, strict=True)}

    spatial = frame * sympy.Matrix(end[:dimensions])
    samples = [length / exact(step) for length, step in zip(spatial[::-1], grid.spacing, strict=True)]
    fibres = len(grid.fibre.elements)
    sources: NDArray[np.int64] = np.arange(fibres)[:, None]
    periodic: tuple[bool, ...] = ()
    if isinstance(grid.fibre, Lattice) and any(amount != 0 for amount in end[dimensions:]):
        axes = grid.fibre.axes
        samples[:0] = [h * exact(1 / axis.step) for h, axis in zip(end[dimensions:], axes, strict=True)]
        sources = grid.fibre.shifted(np.array(list(itertools.product((-1, 0, 1), repeat=len(axes)))))
        periodic = tuple(axis.periodic for axis in axes)

    offsets = list(itertools.product((-1, 0, 1), repeat=dimensions))
    taps = tuple(ir.Tap(neighbour, offset) for neighbour in range(sources.shape[1]) for offset in offsets)
    frames = tuple(tuple(float(column[f]) for column in columns.values()) for f in range(fibres))
    return (
        sources,
        taps,
        ir.Interpolation(tuple(freeze(length, known) for length in samples), frames, periodic),
    )


def _frame(
    elements: NDArray[np.float64], needed: list[bool]
) -> tuple[sympy.Matrix, dict[sympy.Symbol, NDArray[np.float64]]]:
    """The needed columns of each fibre's matrix, in as few symbols as will do, and the symbols' values."""
    frame = sympy.zeros(len(needed))
    values: dict[sympy.Symbol, NDArray[np.float64]] = {}
    for column, row in itertools.product(np.flatnonzero(needed), range(len(needed))):
        entries = elements[:, row, column]
        if (entries == entries[0]).all():
            frame[row, column] = exact(float(entries[0]))
            continue
        for symbol, sign in itertools.product(values, (1, -1)):
            if np.allclose(entries, sign * values[symbol], rtol=1e-14, atol=0):
                frame[row, column] = sign * symbol
                break
        else:
            frame[row, column] = symbol = sympy.Symbol(f"frame.{len(values)}")
            values[symbol] = entries
    return frame, values
