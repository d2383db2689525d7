"""Matrix groups of the form Rⁿ ⋊ H, given by the generators of H."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy
from numpy.typing import NDArray

AXES = ("x", "y", "z")


@dataclass(frozen=True)
class Generator:
    """The infinitesimal motion x ↦ linear · x + shift."""

    name: str
    linear: sympy.ImmutableMatrix
    shift: sympy.ImmutableMatrix


@dataclass(frozen=True)
class Group:
    name: str
    dimensions: int
    linear_generators: tuple[Generator, ...]

    @property
    def generators(self) -> tuple[Generator, ...]:
        n = self.dimensions
        identity, zero = sympy.ImmutableMatrix.eye(n), sympy.ImmutableMatrix.zeros(n)
        translations = (Generator(f"translation along {AXES[i]}", zero, identity[:, i]) for i in range(n))
        return (*translations, *self.linear_generators)


def _linear(name: str, matrix: sympy.Matrix) -> Generator:
    return Generator(name, sympy.ImmutableMatrix(matrix), sympy.ImmutableMatrix.zeros(matrix.rows, 1))


def _rotations(n: int) -> tuple[Generator, ...]:
    def rotation(i: int, j: int) -> Generator:
        matrix = sympy.zeros(n)
        matrix[j, i], matrix[i, j] = 1, -1
        return _linear("rotation" if n == 2 else f"rotation in the {AXES[i]}{AXES[j]} plane", matrix)

    return tuple(rotation(i, j) for i, j in itertools.combinations(range(n), 2))


def _scaling(n: int) -> tuple[Generator, ...]:
    return (_linear("scaling", sympy.eye(n)),)


FAMILIES: dict[str, Callable[[int], tuple[Generator, ...]]] = {
    "T": lambda n: (),
    "SE": _rotations,
    "ST": _scaling,
    "SIM": lambda n: _rotations(n) + _scaling(n),
}


def named_group(family: str, dimensions: int) -> Group:
    return Group(f"{family}({dimensions})", dimensions, FAMILIES[family](dimensions))


def mean_exponential(matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    """V(A) = Σ Aᵏ/(k+1)!, for which exp(A, v) = (exp A, V(A) v). Accurate to rounding up to ‖A‖ = π."""
    identity = np.eye(matrices.shape[-1])
    total = np.zeros_like(matrices)
    for k in range(32, 1, -1):
        total = identity + matrices @ total / k
    return total
