"""Convection, as interpolation at p · exp(−t c)."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import sympy

from pdelang import ir
from pdelang.analysis import checked
from pdelang.analysis.arithmetic import exact
from pdelang.analysis.freezing import freeze
from pdelang.expression import Expression, Input
from pdelang.geometry.grids import Grid


def interpolation(
    equation: checked.Convection, duration: float, grid: Grid, leaves: Mapping[sympy.Symbol, Expression]
) -> tuple[tuple[int, ...], tuple[ir.Tap, ...], ir.Interpolation]:
    """The fibre shifts, the taps and their weights."""
    # Placeholders keep sympy from rewriting the components inside sinc.
    motion = [-exact(duration) * component for component in equation.velocity]
    placeholders = [part if part.is_Atom else sympy.Symbol(f"motion.{i}") for i, part in enumerate(motion)]
    cosine, sine = sympy.Symbol("frame.cos"), sympy.Symbol("frame.sin")
    known = {**leaves, cosine: Input(0), sine: Input(1)}
    known |= {name: freeze(part, leaves) for name, part in zip(placeholders, motion, strict=True)}

    dimensions = len(grid.spacing)
    end = grid.space.exponential(placeholders)
    spatial = grid.space.turn(cosine, sine) * sympy.Matrix(end[:dimensions])
    samples = [length / exact(step) for length, step in zip(spatial[::-1], grid.spacing, strict=True)]
    if grid.fibres:
        samples.insert(0, end[-1] * exact(1 / grid.fibre_step))

    shifts = (-1, 0, 1) if grid.fibres else (0,)
    offsets = list(itertools.product((-1, 0, 1), repeat=dimensions))
    taps = tuple(ir.Tap(neighbour, offset) for neighbour in range(len(shifts)) for offset in offsets)
    displacement = tuple(freeze(length, known) for length in samples)
    return (
        shifts,
        taps,
        ir.Interpolation(displacement, *((grid.turns(), (True,)) if grid.fibres else (((),), ()))),
    )
