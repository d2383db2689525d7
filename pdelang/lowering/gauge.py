"""Gauge frames: the direction in which a field's gradient changes least, and the metric that follows it.

Directions are scaled so that the metric with the main weight on all spatial ones is the identity. The main
vector b is kept as the matrix b bᵀ, which has no sign to choose.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from pdelang import ir
from pdelang.analysis import vectors
from pdelang.analysis.builder import Builder, Value
from pdelang.analysis.calculus import Gauge
from pdelang.analysis.vectors import Matrix
from pdelang.expression import Input
from pdelang.lowering.differences import Differences
from pdelang.lowering.stability import spectral_bound

# Squaring the inverse this often takes it to the power 16, which leaves its first eigenvector.
_SQUARINGS = 4
# Where the Hessian's square is below `_FLAT`, or favours no direction by `_BIAS`, the frame stays put.
_FLAT, _BIAS = 1e-10, 1e-3


def main_axis(scheme: Differences) -> int:
    return 0 if scheme.dimensions == 2 else 2


def diagonal(builder: Builder, entries: list[Value]) -> Matrix:
    return [
        [entry if i == j else builder.zero for j in range(len(entries))] for i, entry in enumerate(entries)
    ]


def fit(scheme: Differences, gauge: Gauge, cometric: Matrix) -> ir.Fit:
    """Its results are the upper triangle of b bᵀ, on the grid's axes."""
    builder, n = scheme.builder, scheme.size
    field = builder.add(Input(0))
    times = [gauge.spatial if i < scheme.dimensions else gauge.angular for i in range(n)]
    heat = diagonal(builder, [builder.value(time) for time in times])
    steps = max(math.ceil(float(spectral_bound(scheme, heat).known or 0)), 1)
    smoother = field + scheme.diffusion(field, heat, builder.one, builder.one) / steps

    scales = _scales(scheme, cometric)
    hessian = [
        [scales[i] * scales[j] * e for j, e in enumerate(row)]
        for i, row in enumerate(_hessian(scheme, field))
    ]
    cost = _normalised_square(builder, hessian, _FLAT)
    for i in range(n):
        cost[i][i] += _BIAS if i == main_axis(scheme) else 3 * _BIAS
    main = vectors.inverse(builder, cost)
    for _ in range(_SQUARINGS):
        main = _normalised_square(builder, main, 0.0)
    main = scheme.matrix_from_frame(main)
    triangle = (main[i][j] for i, j in itertools.combinations_with_replacement(range(n), 2))
    return ir.Fit(gauge.field, builder.graph(smoother), steps, builder.graph(*triangle))


def adapted(scheme: Differences, cometric: Matrix, first_input: int) -> tuple[Matrix, Matrix]:
    """The cometric with its weights on the fitted frame, and its part along the main vector."""
    builder, n, spatial = scheme.builder, scheme.size, range(scheme.dimensions)
    scales, axis = _scales(scheme, cometric), main_axis(scheme)
    whole, main = (diagonal(builder, [builder.zero] * n) for _ in range(2))
    pairs = list(itertools.combinations_with_replacement(range(n), 2))
    fitted = {pair: builder.add(Input(first_input + index)) for index, pair in enumerate(pairs)}
    # The lateral vectors are spatial, and perpendicular to b's spatial part.
    excess = builder.combine([(1.0, cometric[axis][axis]), (-1.0, cometric[1][1])])
    along = excess / (builder.total(fitted[i, i] for i in spatial) + vectors.SMALLEST_SQUARE)
    for i, j in pairs:
        entry = cometric[1][1] if i == j and j in spatial else cometric[i][j]
        whole[i][j] = whole[j][i] = entry + along * fitted[i, j] if j in spatial else entry
        main[i][j] = main[j][i] = scales[i] * scales[j] * fitted[i, j]
    return whole, main


def _scales(scheme: Differences, cometric: Matrix) -> list[Value]:
    axes = (main_axis(scheme) if i < scheme.dimensions else i for i in range(scheme.size))
    return [scheme.builder.apply("sqrt", cometric[axis][axis]) for axis in axes]


def _hessian(scheme: Differences, field: Value) -> Matrix:
    """Entry (i, j) is Aⱼ Aᵢ field. Components go through axes that all fibres share, to be differentiated."""
    builder, n, d = scheme.builder, scheme.size, scheme.dimensions
    units = np.eye(n, dtype=int).tolist()
    slopes = [scheme.derivative(field, unit) for unit in units]
    rows = [
        [scheme.derivative(field, [a + b for a, b in zip(units[i], units[j], strict=True)])
         if min(i, j) < d or d == 2 else builder.zero for j in range(n)]
        for i in range(n)
    ]  # fmt: skip
    for j, generator in enumerate(scheme.grid.space.fibre, d):
        for i in range(d):
            rows[i][j] += builder.combine(zip(generator.matrix[:, i], slopes[:d], strict=True))
    if d == 3:
        axes = scheme.frames[:3, :2]
        spin = [scheme.gradient(builder.combine(zip(row, slopes[3:], strict=True))) for row in axes]
        for i, j in itertools.product(range(2), repeat=2):
            rows[3 + i][3 + j] = builder.combine((axes[k, i], spin[k][3 + j]) for k in range(3))
    return rows


def _normalised_square(builder: Builder, matrix: Matrix, floor: float) -> Matrix:
    """Mᵀ M, over its trace."""
    n = len(matrix)
    square = [
        [builder.total(row[min(i, j)] * row[max(i, j)] for row in matrix) for j in range(n)] for i in range(n)
    ]
    scale = builder.one / (builder.total(square[i][i] for i in range(n)) + floor)
    return [[scale * entry for entry in row] for row in square]
