"""Tiles, and how the GPU divides a stencil's work. Triples are (z, y, x), whatever the dimension."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

from pdelang.ir import Radial, Stencil, Tap

Triple: TypeAlias = tuple[int, int, int]

WARP = 32
# Of the widest vector of any CPU. Buffers are padded by it, so that one source serves them all.
LANES = 16
STRIP_POINTS = 8

_SHARED_BYTES = (48 << 10) - 256
_WINDOW_REGISTERS = 64
_ROW_REGISTERS = 32
_RUN_PER_COLUMN = 3


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def count_tiles(extents: Triple, tile: Triple) -> int:
    return -(-extents[0] // tile[0]) * -(-extents[1] // tile[1]) * -(-extents[2] // tile[2])


def offset_of(tap: Tap) -> Triple:
    z, y, x = (0, 0, *tap.offset)[-3:]
    return z, y, x


def radii_of(stencil: Stencil) -> Triple:
    z, y, x = (max(abs(offset_of(tap)[axis]) for tap in stencil.taps) for axis in range(3))
    return z, y, x


def cuda_strip(dimensions: int) -> Triple:
    """The points of one warp, in the kernels that read global memory directly."""
    return (1, 1, WARP * STRIP_POINTS) if dimensions == 1 else (1, STRIP_POINTS, WARP)


@dataclass(frozen=True)
class TileShape:
    """The tunable part of a CUDA tile.

    It computes the term before it too, while it stages at most `inlined_percent` samples for 100 outputs.
    """

    thread_rows: int = 4
    threads: int = 128
    jobs: int = 16
    resident_blocks: int = 3
    inlined_percent: int = 150


@dataclass(frozen=True)
class CudaTile:
    """A block's share of a stencil that is staged in shared memory.

    A job is one warp's patch of one output plane. A block computes `fibres` output fibres, and the
    i-th such block stages the source fibres `staged[i]`. A link is a neighbour with a z and a y offset,
    and the taps of each are among the `pattern` of further (y, x) offsets, which one register window
    serves. Its members are single offsets, or two opposite ones that always have the same weight.
    """

    shape: TileShape
    columns: int
    extents: Triple
    radii: Triple
    fibres: int
    staged: tuple[tuple[int, ...], ...]
    links: tuple[Triple, ...]
    pattern: tuple[tuple[tuple[int, int], ...], ...]

    @property
    def pattern_radius(self) -> int:
        return max(abs(y) for group in self.pattern for y, _ in group)

    @property
    def pair_leaders(self) -> int:
        """A bit for each offset of the pattern that is the first of two."""
        leads = [index < len(group) - 1 for group in self.pattern for index in range(len(group))]
        return sum(lead << lane for lane, lead in enumerate(leads))

    @property
    def window_width(self) -> int:
        return round_up(self.columns + 2 * self.radii[2], self.columns)

    @property
    def pitch(self) -> int:
        return self.extents[2] - self.columns + self.window_width

    @property
    def run(self) -> int:
        """The rows of an inlined term that a thread computes at once."""
        rows = self.extents[1] + 2 * self.radii[1]
        return -(-rows // -(-rows // (_RUN_PER_COLUMN * self.columns)))

    @property
    def elements(self) -> int:
        depth, height = (self.extents[axis] + 2 * self.radii[axis] for axis in range(2))
        return len(self.staged[0]) * depth * height * self.pitch


def cuda_tile(stencil: Stencil, dimensions: int, real_bytes: int, shape: TileShape) -> CudaTile | None:
    """None where the taps move at run time, or reach too far for the registers or for shared memory."""
    columns, radii = 16 // real_bytes, radii_of(stencil)
    row_registers = round_up(columns + 2 * radii[2], columns) * real_bytes // 4
    if not isinstance(stencil.weights, Radial) or dimensions == 1 or row_registers > _ROW_REGISTERS:
        return None
    taps = [(tap.neighbour, *offset_of(tap)) for tap in stencil.taps]
    footprint = {(y, x) for *_, y, x in taps}
    groups: set[tuple[tuple[int, int], ...]]
    # One warp vote covers a pattern. A window too large for that, or for the registers, goes row by row.
    if len(footprint) <= WARP and (shape.thread_rows + 2 * radii[1]) * row_registers <= _WINDOW_REGISTERS:
        symmetric = _symmetric_offsets(stencil, stencil.weights)
        groups = {
            tuple(sorted({(y, x), (-y, -x)})) if (y, x) in symmetric else ((y, x),) for y, x in footprint
        }
        links = {(n, z, 0) for n, z, _, _ in taps}
    else:
        groups, links = {((0, x),) for _, x in footprint}, {(n, z, y) for n, z, y, _ in taps}
    pattern = tuple(sorted(groups, key=lambda group: (math.hypot(*group[0]), group)))
    nearest_first = tuple(sorted(links, key=lambda link: (link[0], math.hypot(*link[1:]), link)))
    jobs = shape.jobs
    while jobs >= 2:
        fibres = min(len(stencil.sources), jobs, 8)
        depth = jobs // fibres if dimensions == 3 else 1
        patches = jobs // (fibres * depth)
        across = 2 if patches >= 8 else 1
        extents = (depth, 4 * shape.thread_rows * (patches // across), 8 * columns * across)
        tile = CudaTile(
            shape, columns, extents, radii, fibres, _staged(stencil, fibres), nearest_first, pattern
        )
        if tile.elements * real_bytes <= _SHARED_BYTES:
            return tile
        jobs //= 2
    return None


def _staged(stencil: Stencil, fibres: int) -> tuple[tuple[int, ...], ...]:
    starts = range(0, len(stencil.sources), fibres)
    needed = [sorted({source for row in stencil.sources[f : f + fibres] for source in row}) for f in starts]
    most = max(map(len, needed))
    return tuple((*group, *group[:1] * (most - len(group))) for group in needed)


def _symmetric_offsets(stencil: Stencil, weights: Radial) -> set[tuple[int, int]]:
    """The offsets whose pose is that of the opposite offset, on every link of every fibre."""
    poses = {
        (tap.neighbour, *offset_of(tap)): column
        for tap, column in zip(stencil.taps, zip(*weights.poses, strict=True), strict=True)
    }
    unlike = {(y, x) for (n, z, y, x), column in poses.items() if poses.get((n, z, -y, -x)) != column}
    return {(y, x) for _, _, y, x in poses if (y, x) != (0, 0) and not unlike & {(y, x), (-y, -x)}}
