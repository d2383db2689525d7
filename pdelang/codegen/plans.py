"""What the templates and the launchers both need to know about a primitive's kernels."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass
from functools import cached_property

from pdelang.codegen import boxes, tiling
from pdelang.codegen.dialect import Dialect, winner_bytes
from pdelang.codegen.fusion import Fusion, fuse
from pdelang.expression import Entry, functions
from pdelang.ir import Evolve, Interpolation, Mix, Radial, Stencil

# Past this, torch's matrix product and batch norm have enough channels to spread over a device.
MOST_MIXED_CHANNELS = 32
_FEW_TAPS = 32


def parameters_of(entries: tuple[Entry, ...]) -> tuple[str, ...]:
    """The order in which kernels take their parameters."""
    return tuple(dict.fromkeys(entry.parameter for entry in entries))


def has_kernels(mix: Mix) -> bool:
    return max(mix.in_channels, mix.out_channels) <= MOST_MIXED_CHANNELS


def moment_tile(dialect: Dialect) -> int:
    """The side of the square of channel pairs that one task of a moment kernel keeps in registers."""
    return 8 if (dialect.target, dialect.precision) == ("cuda", "float32") else 4


@dataclass(frozen=True)
class StencilPlan:
    """`first_column` is where the stencil's parameter gradients start in a row of partial sums."""

    index: int
    name: str
    stencil: Stencil
    dimensions: int
    dialect: Dialect
    first_column: int

    @cached_property
    def kind(self) -> str:
        return self.stencil.semiring.kind

    @cached_property
    def shifted(self) -> bool:
        return isinstance(self.stencil.weights, Interpolation)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return self.stencil.weights.entries

    @cached_property
    def winner_bytes(self) -> int:
        return winner_bytes(len(self.stencil.taps))

    @cached_property
    def padded_slopes(self) -> int:
        """Slopes per tap, in whole 16-byte loads."""
        return tiling.round_up(max(len(self.entries), 1), 16 // self.dialect.real_bytes)

    @cached_property
    def radii(self) -> tiling.Triple:
        return tiling.radii_of(self.stencil)

    @cached_property
    def box(self) -> boxes.Box:
        return boxes.box_of(self.stencil, self.dimensions, self.dialect.real_bytes)

    @cached_property
    def folded(self) -> bool:
        """Whether the CPU combines each pair of opposite taps once, for all the fibres that read it."""
        return self.box.pairs > 0

    @cached_property
    def unrolled(self) -> list[int]:
        """The taps column by column, if they are so few that the CPU's source spells each out."""
        few = not self.folded and len(self.tap_table) <= _FEW_TAPS
        columns = [(n, z, x, y) for n, z, y, x in self.tap_table]
        return sorted(range(len(columns)), key=columns.__getitem__) if few else []

    @cached_property
    def pruned(self) -> bool:
        """Whether the CPU tests if the remaining taps can win."""
        return self.kind == "maxplus" and len(self.tap_table) > _FEW_TAPS

    @cached_property
    def tile(self) -> tiling.CudaTile | None:
        return tiling.cuda_tile(self.stencil, self.dimensions, self.dialect.real_bytes, self.dialect.tile)

    @cached_property
    def resident_blocks(self) -> int:
        """Fewer for tiles that are sure to need more registers, which saves compiling them twice."""
        assert self.tile is not None
        hungry = self.kind == "log" or self.tile.window_width * self.dialect.real_bytes > 64
        return max(1, self.tile.shape.resident_blocks - hungry)

    @cached_property
    def tiled_slopes(self) -> bool:
        """Whether the CUDA kernel that sums the parameters' gradients works on tiles, and not on strips."""
        return self.tile is not None and self.kind != "maxplus"

    @cached_property
    def transposed_taps(self) -> list[list[int]] | None:
        """For each tap, the one with which its source reads back, or −1.

        None unless this makes the adjoint a linear stencil on the same CUDA tile.
        """
        weights, sources = self.stencil.weights, self.stencil.sources
        if self.kind != "linear" or self.tile is None or not isinstance(weights, Radial):
            return None
        unmatched = {
            (f, sources[f][n], z, y, x): j
            for f, poses in enumerate(weights.poses)
            for j, (n, z, y, x) in enumerate(self.tap_table)
            if poses[j] >= 0
        }
        live = sum(pose >= 0 for poses in weights.poses for pose in poses)
        table = [
            [unmatched.pop((row[n], f, -z, -y, -x), -1) for n, z, y, x in self.tap_table]
            for f, row in enumerate(sources)
        ]
        return table if sum(j >= 0 for row in table for j in row) == live else None

    @cached_property
    def tap_table(self) -> list[tuple[int, ...]]:
        return [(tap.neighbour, *tiling.offset_of(tap)) for tap in self.stencil.taps]

    @cached_property
    def first_taps(self) -> list[int]:
        """Where each neighbour's taps begin, and where the last one's end."""
        neighbours = [tap.neighbour for tap in self.stencil.taps]
        return [bisect.bisect_left(neighbours, n) for n in range(len(self.stencil.sources[0]) + 1)]

    @cached_property
    def lane_taps(self) -> list[list[int]]:
        """For each link of the CUDA tile, the tap at each offset of the pattern, or −1 where it has none."""
        assert self.tile is not None
        slots = {tap: slot for slot, tap in enumerate(self.tap_table)}
        offsets = [offset for group in self.tile.pattern for offset in group]
        return [[slots.get((n, z, row + y, x), -1) for y, x in offsets] for n, z, row in self.tile.links]

    @cached_property
    def staged_slots(self) -> list[list[int]]:
        """Where each output fibre of the CUDA tile finds its neighbours among the staged ones."""
        assert self.tile is not None
        staged, fibres = self.tile.staged, self.tile.fibres
        return [[staged[f // fibres].index(one) for one in row] for f, row in enumerate(self.stencil.sources)]

    @cached_property
    def table_bytes(self) -> int:
        """A bound on one channel's table, which the generated source asserts."""
        real, taps = self.dialect.real_bytes, len(self.stencil.taps)
        lists = 2 * 32 if self.dialect.target == "cuda" else (4 + self.padded_slopes) * real + 12
        row = taps * (real * (1 + self.padded_slopes) + lists) + 12 * len(self.stencil.sources[0]) + 96
        row += 4 * lists * (self.dialect.target == "cpu") + 160 * self.shifted
        if self.dialect.target == "cuda" and self.tile:
            row += (len(self.tile.links) + 1) * tiling.WARP * 4 * real + 8 * taps
        weights = self.stencil.weights
        notes = (
            len(weights.monomials)
            if isinstance(weights, Radial)
            else len(weights.displacement) * len(self.stencil.sources)
        )
        note = 8 * (1 + self.padded_slopes)
        return tiling.round_up(len(self.stencil.sources) * (row + note) + notes * (note + 24) + 64, 64)


@dataclass(frozen=True)
class EvolvePlan:
    stencils: tuple[StencilPlan, ...]
    columns: tuple[Entry, ...]
    table_bytes: int
    functions: list[str]
    fusion: Fusion

    @cached_property
    def scratch_elements(self) -> int:
        """What each CPU thread needs."""
        return max(term.box.scratch_elements for term in self.stencils)


def plan_evolve(evolve: Evolve, dialect: Dialect) -> EvolvePlan:
    plans: list[StencilPlan] = []
    columns: list[Entry] = []
    for number, stencil in enumerate(evolve.stencils, 1):
        word = re.search(r"([a-z]+)\(", stencil.term)
        name = f"{word[1] if word else 'term'}_{number}"
        ordered = boxes.paired(stencil) if dialect.target == "cpu" else stencil
        plans.append(StencilPlan(number - 1, name, ordered, evolve.layout.dimensions, dialect, len(columns)))
        columns += stencil.weights.entries
    used = functions(*(one for stencil in evolve.stencils for one in stencil.weights.expressions))
    table_bytes = sum(plan.table_bytes for plan in plans)
    fusion = fuse(evolve, [plan.tile if dialect.target == "cuda" else None for plan in plans])
    return EvolvePlan(tuple(plans), tuple(columns), table_bytes, used, fusion)
