"""How the CPU divides a stencil's work. Triples are (z, y, x), whatever the dimension."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from pdelang.codegen.tiling import LANES, Triple, offset_of, radii_of, round_up
from pdelang.ir import Interpolation, Radial, Stencil

# The tallest register block of any CPU, so that one source serves them all.
_ROWS = 8
_BOX_BYTES = 320 << 10
# An adjoint that gathers computes its margins too. If no box fits the cache, a large one wastes the least.
_GATHERING_BYTES = 8 << 20
# A block's folded pairs should stay in the L1 cache, and still pay while they fit in the L2.
FOLDED_POINTS, _MOST_FOLDED = 4, 2048
_TILES: dict[int, list[Triple]] = {
    1: [(1, 1, 2048)],
    2: [(1, 64, 128), (1, 32, 128), (1, 32, 64), (1, 16, 64)],
    3: [(16, 16, 64), (8, 16, 64), (4, 16, 64)],
}


@dataclass(frozen=True)
class Box:
    """A padded copy of one tile for each of `slots` fibres, sized to stay in the L2 cache.

    An adjoint that `gathers` computes the margin too, and needs a second one around that.
    A stencil that folds its opposite taps has `pairs` of them for each fibre, the centre included.
    Where there is a `smaller` tile, only an adjoint fills the whole box.
    """

    tile: Triple
    radii: Triple
    slots: int
    gathers: bool = False
    pairs: int = 0
    smaller: Triple | None = None

    @property
    def usual_tile(self) -> Triple:
        return self.smaller or self.tile

    def _extent(self, axis: int, block: int) -> int:
        return round_up(self.tile[axis] + 2 * self.gathers * self.radii[axis], block) + 2 * self.radii[axis]

    @cached_property
    def pitch(self) -> int:
        return round_up(self._extent(2, LANES * (_ROWS if self.tile[1] == 1 else 1)), LANES)

    @cached_property
    def plane(self) -> int:
        """With room for a store that overruns the last row."""
        return (1 if self.tile[1] == 1 else self._extent(1, _ROWS)) * self.pitch + LANES

    @cached_property
    def planes(self) -> int:
        return self._extent(0, 1)

    @cached_property
    def lead(self) -> int:
        """Unused elements in front, which align the tile's first column."""
        return -self.radii[2] % LANES

    @cached_property
    def elements(self) -> int:
        return self.slots * self.planes * self.plane + 2 * LANES

    @cached_property
    def scratch_elements(self) -> int:
        return 2 * self.elements + 2 * self.slots * self.pairs * FOLDED_POINTS * LANES


def box_of(stencil: Stencil, dimensions: int, real_bytes: int) -> Box:
    tiles, radii = _TILES[dimensions], radii_of(stencil)
    if isinstance(stencil.weights, Interpolation):
        # Each fibre has its own shift, and so the box to itself. A two-sided derivative spans two samples.
        # It does little with each sample, and long rows stream best from memory.
        tile = (1, 64, 1024) if dimensions == 2 else tiles[0]
        return Box(tile, (2 * radii[0], 2 * radii[1], 2 * radii[2]), 1)
    slots, neighbours = len(stencil.sources), len(stencil.sources[0])
    pairs = (len(stencil.taps) // neighbours + 1) // 2 if _paired_order(stencil) else 0
    gathers = stencil.semiring.kind != "maxplus"
    boxes = [Box(tile, radii, slots) for tile in tiles]
    cached = next((box for box in boxes if box.elements * real_bytes <= _BOX_BYTES), None)
    large = (box for box in boxes if gathers and box.elements * real_bytes <= _GATHERING_BYTES)
    box = cached or next(large, boxes[-1])
    return replace(box, gathers=gathers, pairs=pairs, smaller=None if cached else tiles[-1])


def paired(stencil: Stencil) -> Stencil:
    """The stencil with each tap beside its opposite, if it pays to fold them."""
    order, weights = _paired_order(stencil), stencil.weights
    if not order or not isinstance(weights, Radial):
        return stencil
    poses = tuple(tuple(row[j] for j in order) for row in weights.poses)
    measure = weights.measure and tuple(tuple(row[j] for j in order) for row in weights.measure)
    taps = tuple(stencil.taps[j] for j in order)
    return replace(stencil, taps=taps, weights=replace(weights, poses=poses, measure=measure))


def _paired_order(stencil: Stencil) -> list[int] | None:
    """For each neighbour, its centre and then pairs of opposite taps that always weigh the same."""
    weights, neighbours = stencil.weights, len(stencil.sources[0])
    # Pairs share loads where they follow each other column by column.
    offsets = sorted({offset_of(tap) for tap in stencil.taps}, key=lambda at: (at[2], abs(at[0]), at))
    leaders = [(z, y, x) for z, y, x in offsets if (x, z, y) > (0, 0, 0)]
    if (
        not isinstance(weights, Radial)
        or neighbours < 2
        or not 0 < len(leaders) * len(stencil.sources) <= _MOST_FOLDED
        or len(stencil.taps) != neighbours * (2 * len(leaders) + 1)
    ):
        return None
    places = {(tap.neighbour, offset_of(tap)): j for j, tap in enumerate(stencil.taps)}
    columns = list(zip(*weights.poses, *(weights.measure or ()), strict=True))
    order = []
    for neighbour in range(neighbours):
        order.append(places[neighbour, (0, 0, 0)])
        for z, y, x in leaders:
            first, second = places[neighbour, (z, y, x)], places[neighbour, (-z, -y, -x)]
            if columns[first] != columns[second]:
                return None
            order += first, second
    return order
