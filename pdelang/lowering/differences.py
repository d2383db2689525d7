"""Finite differences. They use both arms of every axis alike, so they commute with the grid's symmetries.

A squared gradient is the mean over all choices of one-sided differences, and the divergence is its exact
adjoint. Vectors and matrices are on the grid's axes, followed by the fibre's part of the frame.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.analysis.builder import Builder, Operand, Value
from pdelang.analysis.vectors import Matrix
from pdelang.geometry.arms import Arm, Star, stars
from pdelang.geometry.grids import Grid
from pdelang.ir.graph import Along, Direction


class Differences:
    def __init__(self, builder: Builder, grid: Grid, boundary: ir.Boundary) -> None:
        self.grid, self.boundary, self.builder = grid, boundary, builder
        self.dimensions, self.size = len(grid.spacing), len(grid.space.frame)
        self.stars = stars(grid)
        # `frames[i, j]` is component i of the frame's vector j, for each fibre.
        frames = np.tile(np.eye(self.size), (grid.fibres or 1, 1, 1))
        frames[:, : self.dimensions, : self.dimensions] = grid.fibre.elements
        self.frames = np.moveaxis(np.where(abs(frames) < 1e-14, 0, frames), 0, -1)

    def from_frame(self, vector: Sequence[Value]) -> list[Value]:
        return [self.builder.combine(zip(row, vector, strict=True)) for row in self.frames]

    def matrix_from_frame(self, matrix: Matrix) -> Matrix:
        result, pairs = [list(row) for row in matrix], list(itertools.product(range(self.size), repeat=2))
        for i, j in itertools.combinations_with_replacement(range(self.size), 2):
            terms = ((self.frames[i, k] * self.frames[j, m], matrix[k][m]) for k, m in pairs)
            result[i][j] = result[j][i] = self.builder.combine(terms)
        return result

    def derivative(self, field: Value, orders: Sequence[int]) -> Value:
        """In the frame, which is held fixed. Directions go in pairs, through the grid's compact Hessian."""
        for directions in (range(self.dimensions, self.size), range(self.dimensions)):
            singles = [i for i in directions if orders[i] % 2]
            pairs = [(i, i) for i in directions for _ in range(orders[i] // 2)]
            for pair in (*pairs, *zip(singles[::2], singles[1::2], strict=False)):
                field = self._second(field, *(self.frames[:, i] for i in pair))
            if len(singles) % 2:
                field = self.builder.combine(
                    zip(self.frames[:, singles[-1]], self.gradient(field), strict=True)
                )
        return field

    def gradient(self, field: Value, *, as_flux: bool = False) -> list[Value]:
        """By central differences."""
        return [
            self.builder.combine(
                ((arm.flux if as_flux else arm.slope)[i], self._difference(field, arm)) for arm in star.arms
            )
            for star in self.stars
            for i in range(len(star.components))
        ]

    def inner(self, left: Value, right: Value, cometric: Matrix) -> Value:
        builder, (speeds, rest) = self.builder, self.split(cometric)
        squares = builder.combine(
            (speed * arm.weight, self._difference(left, arm) * self._difference(right, arm))
            for star, speed in zip(self.stars, speeds, strict=True)
            for arm in star.arms
        )
        a, b = self.gradient(left, as_flux=True), self.gradient(right, as_flux=True)
        pairs = itertools.product(range(self.size), repeat=2)
        crossed = builder.combine((rest[i][j], a[i] * b[j] if i < j else b[j] * a[i]) for i, j in pairs)
        if crossed.equals(0) or left != right:
            return squares + crossed
        # Rounding can take the sum below zero.
        return builder.apply("if_less", squares + crossed, 0.0, 0.0, squares + crossed)

    def diffusion(self, field: Value, cometric: Matrix, factor: Value, divisor: Value) -> Value:
        """div(factor / divisor · cometric · d field)."""
        builder, (speeds, rest) = self.builder, self.split(cometric)
        slopes = self.gradient(field, as_flux=True)
        crossed = [factor * builder.combine(zip(row, slopes, strict=True)) for row in rest]
        terms: list[tuple[Operand, Value]] = []
        for star, speed in zip(self.stars, speeds, strict=True):
            outer, conductance = (builder.one, speed * factor) if speed.varies else (speed, factor)
            for arm in star.arms:
                mean = conductance + self._coefficient(conductance, arm.direction)
                weight, flux = outer * arm.weight, self._difference(field, arm)
                weight, flux = (weight, mean * flux) if mean.varies else (weight * mean, flux)
                outflow = self._outflow(crossed, star, arm)
                if divisor.equals(1):
                    terms += [(weight, flux), *outflow]
                    continue
                if not builder.combine(outflow).equals(0):
                    weight, flux = builder.one, builder.combine([(weight, flux), *outflow])
                terms.append((weight * 2.0, flux / (divisor + self._coefficient(divisor, arm.direction))))
        return builder.combine(terms)

    def divergence(self, vector: Sequence[Value]) -> Value:
        arms = ((star, arm) for star in self.stars for arm in star.arms)
        return self.builder.combine(term for star, arm in arms for term in self._outflow(vector, star, arm))

    def split(self, cometric: Matrix) -> tuple[list[Value], Matrix]:
        """Each star's isotropic part, which acts on its arms, and the rest, for central differences."""
        speeds, rest = [], [list(row) for row in cometric]
        for star in self.stars:
            share = 1 / len(star.components)
            speeds.append(self.builder.combine((share, cometric[i][i]) for i in star.components))
            for i in star.components:
                rest[i][i] = self.builder.combine([(1.0, cometric[i][i]), (-1.0, speeds[-1])])
        return speeds, rest

    def _second(self, field: Value, a: NDArray[np.float64], b: NDArray[np.float64]) -> Value:
        terms, slopes = [], self.gradient(field)
        for i, star in enumerate(self.stars):
            terms += [(2 * a[i] * b[i] * arm.weight, self._difference(field, arm)) for arm in star.arms]
            terms += [(a[i] * b[j] + a[j] * b[i], self.gradient(slopes[j])[i]) for j in range(i)]
        return self.builder.combine(terms)

    def _outflow(self, vector: Sequence[Value], star: Star, arm: Arm) -> list[tuple[Operand, Value]]:
        """The terms of what a vector field carries out along an arm. Only `zero` lets any over the border."""
        builder, direction = self.builder, arm.direction
        terms: list[tuple[Operand, Value]] = []
        for component, flux, facing in zip(star.components, arm.flux, arm.facing, strict=True):
            here = vector[component]
            if not isinstance(direction, Along) or self.boundary == "periodic":
                terms += [(flux, here), (-facing, builder.shift(here, direction))]
            elif self.boundary == "edge":
                terms.append(
                    (flux, builder.inside(direction, here + builder.shift(here, direction), builder.zero))
                )
            elif self.boundary == "zero":
                terms.append((flux, here + self._neighbour(here, direction)))
            else:
                # In a mirror, this component is odd.
                for side in (Along(direction.axis, 1), Along(direction.axis, -1)):
                    here = builder.inside(side, here, builder.zero)
                mirrored = -builder.shift(here, direction.opposite)
                terms.append(
                    (flux, here + builder.inside(direction, builder.shift(here, direction), mirrored))
                )
        return terms

    def _difference(self, field: Value, arm: Arm) -> Value:
        return self._neighbour(field, arm.direction) - field

    def _neighbour(self, field: Value, direction: Direction) -> Value:
        builder, shifted = self.builder, self.builder.shift(field, direction)
        if not isinstance(direction, Along) or self.boundary in ("edge", "periodic"):
            return shifted
        outside = builder.zero if self.boundary == "zero" else builder.shift(field, direction.opposite)
        return builder.inside(direction, shifted, outside)

    def _coefficient(self, field: Value, direction: Direction) -> Value:
        """A conductance goes on past a border of zeros."""
        return (
            self.builder.shift(field, direction)
            if self.boundary == "zero"
            else self._neighbour(field, direction)
        )
