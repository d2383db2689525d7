"""The samples of a space, and the relative poses of a window's taps."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdelang import ir
from pdelang.geometry.groups import mean_exponential
from pdelang.geometry.spaces import Space
from pdelang.ir import Layout

# Membership of a ball is inclusive, with this relative slack: rounding on its edge would break symmetry.
SLACK = 1e-9


@dataclass(frozen=True)
class Window:
    """Diameters: `fibre` in samples, and `spatial` in the units of the spacing."""

    fibre: int
    spatial: int


@dataclass(frozen=True)
class Grid:
    """`spacing` is in the tensor's axis order, which is the reverse of the coordinates'."""

    space: Space
    fibres: int | None
    spacing: tuple[float, ...]

    @property
    def layout(self) -> Layout:
        return Layout(len(self.spacing), (("orientations", self.fibres),) if self.fibres else ())

    @property
    def description(self) -> ir.Space:
        group, n = self.space.group, len(self.spacing)
        generators = np.array([g.linear for g in group.linear_generators], dtype=np.float64).reshape(-1, n, n)
        points = np.array(self.turns()) if self.fibres else None
        return ir.Space(
            self.space.name, group.name, self.layout, self.spacing, generators, False, None, points
        )

    @property
    def base(self) -> Grid:
        return Grid(self.space.base, None, self.spacing)

    @property
    def fibre_step(self) -> float:
        return 2 * math.pi / (self.fibres or 1)

    def turns(self) -> tuple[tuple[float, float], ...]:
        """The cosine and sine of each orientation, exactly symmetric under quarter turns."""
        count = self.fibres or 1

        def turn(k: int) -> tuple[float, float]:
            quarters, rest = divmod(4 * k, count)
            cosine, sine = (math.sin(math.pi / 2 * part / count) for part in (count - rest, rest))
            for _ in range(quarters):
                cosine, sine = 0.0 - sine, cosine
            return cosine, sine

        return tuple(turn(k) for k in range(count))

    def fibre_shifts(self, diameter: int) -> tuple[int, ...]:
        """The distinct shifts along the fibre within a window, nearest first."""
        count = self.fibres or 1
        return tuple(sorted(range(-(diameter // 2), diameter // 2 + 1), key=abs)[:count])

    def reach(self, radius: float) -> tuple[int, ...]:
        """The most whole samples along each axis that lie within `radius`."""
        return tuple(int(radius * (1 + SLACK) / step) for step in self.spacing)

    def box(self, radius: float) -> NDArray[np.int64]:
        """The offsets `[tap, axis]` within `radius` along each axis, in lexicographic order."""
        return np.array(list(itertools.product(*(range(-n, n + 1) for n in self.reach(radius)))))

    def ball(self, radius: float) -> NDArray[np.int64]:
        offsets = self.box(radius)
        inside: NDArray[np.bool_] = np.linalg.norm(offsets * self.spacing, axis=1) <= radius * (1 + SLACK)
        return offsets[inside]

    def in_frames(self, offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """The offsets' components in each fibre's frame: `[fibre, tap, coordinate]`."""
        positions = (offsets.astype(np.float64) * np.array(self.spacing, dtype=np.float64))[None, :, ::-1]
        if not self.space.fibre:
            return positions
        cosine, sine = np.array(self.turns()).T[:, :, None, None]
        turned: NDArray[np.float64] = cosine * positions - sine * (positions @ self._generator.T)
        return turned

    def logarithms(self, shifts: tuple[int, ...], offsets: NDArray[np.int64]) -> NDArray[np.float64]:
        """log(p⁻¹q) in the frame: `[fibre, shift, offset, coordinate]`.

        Half a turn has two logarithms. Each is the other's negative, so no metric tells them apart.
        """
        positions = self.in_frames(offsets)[:, None]
        if not self.space.fibre:
            return positions
        angles = np.array(shifts, dtype=np.float64)[:, None, None] * self.fibre_step
        linear = positions @ np.linalg.inv(mean_exponential(angles * self._generator)).swapaxes(1, 2)
        return np.concatenate([linear, np.broadcast_to(angles, (*linear.shape[:-1], 1))], axis=-1)

    @property
    def _generator(self) -> NDArray[np.float64]:
        return np.array(self.space.turn(0, 1), dtype=np.float64)
