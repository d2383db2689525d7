"""Matrix groups of the form Rⁿ ⋊ H, or H alone, given by the generators of H."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import sympy
from numpy.typing import NDArray

AXES = ("x", "y", "z")
# Matrices that a caller computed in float64 satisfy their relations only to about this, relatively.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Generator:
    """The infinitesimal motion x ↦ linear · x + shift.

    `coordinate` names the position along it, on a space where it moves the fibre.
    """

    name: str
    linear: sympy.ImmutableMatrix
    shift: sympy.ImmutableMatrix
    coordinate: str = ""

    @functools.cached_property
    def matrix(self) -> NDArray[np.float64]:
        return np.array(self.linear, dtype=np.float64)

    def commutes_with(self, other: Generator) -> bool:
        a, b = self.matrix, other.matrix
        return bool(np.abs(a @ b - b @ a).max() <= ROUNDING * np.abs(a).max() * np.abs(b).max())


@dataclass(frozen=True)
class Mirror:
    """The reflection x ↦ linear · x, whose matrix is diagonal."""

    name: str
    linear: sympy.ImmutableMatrix


Symmetry: TypeAlias = Generator | Mirror


@dataclass(frozen=True)
class Group:
    name: str
    dimensions: int
    linear_generators: tuple[Generator, ...]
    mirrors: tuple[Mirror, ...] = ()

    @functools.cached_property
    def generators(self) -> tuple[Generator, ...]:
        n = self.dimensions
        identity, zero = sympy.ImmutableMatrix.eye(n), sympy.ImmutableMatrix.zeros(n)
        translations = (Generator(f"translation along {AXES[i]}", zero, identity[:, i]) for i in range(n))
        return (*translations, *self.linear_generators) if self.translates else self.linear_generators

    @property
    def translates(self) -> bool:
        return self.family != "SO"

    @property
    def symmetries(self) -> tuple[Symmetry, ...]:
        return (*self.generators, *self.mirrors)

    @property
    def family(self) -> str:
        return self.name.partition("(")[0]

    @property
    def clash(self) -> tuple[Generator, Generator] | None:
        """Two linear generators that do not commute, if there are any."""
        pairs = itertools.combinations(self.linear_generators, 2)
        return next(((a, b) for a, b in pairs if not a.commutes_with(b)), None)


def _linear(name: str, matrix: sympy.Matrix, coordinate: str) -> Generator:
    shift = sympy.ImmutableMatrix.zeros(matrix.rows, 1)
    return Generator(name, sympy.ImmutableMatrix(matrix), shift, coordinate)


def _rotations(n: int) -> tuple[Generator, ...]:
    def rotation(i: int, j: int) -> Generator:
        matrix = sympy.zeros(n)
        matrix[j, i], matrix[i, j] = 1, -1
        if n == 2:
            return _linear("rotation", matrix, "theta")
        axis = AXES[3 - i - j]
        return _linear(f"rotation about the {axis} axis", matrix, f"angle_{axis}")

    return tuple(rotation(i, j) for i, j in ((1, 2), (2, 0), (0, 1)) if max(i, j) < n)


def _scaling(n: int) -> tuple[Generator, ...]:
    return (_linear("scaling", sympy.eye(n), "s"),)


def _mirror(n: int) -> Mirror:
    """It keeps the reference orientation, which is x in the plane and z in a volume."""
    axis = min(1, n - 1)
    matrix = sympy.diag(*(-1 if i == axis else 1 for i in range(n)))
    return Mirror(f"the mirror {AXES[axis]} ↦ -{AXES[axis]}", sympy.ImmutableMatrix(matrix))


FAMILIES: dict[str, Callable[[int], tuple[Generator, ...]]] = {
    "T": lambda n: (),
    "SE": _rotations,
    "E": _rotations,
    "SO": _rotations,
    "ST": _scaling,
    "SIM": lambda n: _scaling(n) + _rotations(n),
}


@functools.cache
def named_group(family: str, dimensions: int) -> Group:
    mirrors = (_mirror(dimensions),) if family == "E" else ()
    return Group(f"{family}({dimensions})", dimensions, FAMILIES[family](dimensions), mirrors)


def affine_group(matrices: Sequence[sympy.Matrix]) -> Group:
    generators = (_linear(f"generator {i}", matrix, f"h{i}") for i, matrix in enumerate(matrices, 1))
    name = f"affine({[matrix.tolist() for matrix in matrices]})"
    return Group(name, matrices[0].rows, tuple(generators))
