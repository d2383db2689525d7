"""Fuses the terms of a PDE: which of them one kernel computes, and where the fields between them go."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pdelang.codegen import tiling
from pdelang.ir import Evolve, Interpolation, Stencil

# A pass lists its buffers in this order. RESULT is the input's gradient in a backward pass. The two spares
# take turns between the terms, and what the forward pass keeps for the backward one comes last.
NOTHING, INPUT, GRADIENT, RESULT, EVEN, ODD, KEPT = range(7)


class Link(NamedTuple):
    """An application of a term, or of its adjoint, between numbered buffers.

    `saved` has its winning taps, or else its input. Later terms read `margin` more rows of its result
    around a slab. The CPU fetches `soon` into its cache meanwhile.
    """

    term: int
    margin: int
    source: int
    result: int
    saved: int
    soon: int


@dataclass(frozen=True)
class Schedule:
    """`kept` has the term that each buffer from KEPT on belongs to."""

    kept: tuple[int, ...]
    forward: tuple[Link, ...]
    backward: tuple[Link, ...]


@dataclass(frozen=True)
class Fusion:
    """On the CPU a task takes a channel through every term: slab by slab if there are `margins`.

    On a GPU each of the `inlined` terms is computed by the next one, as that fills its tile.
    """

    evolve: Evolve
    margins: tuple[int, ...] | None
    inlined: frozenset[int]

    @property
    def fetcher(self) -> int | None:
        """A shift at the start would only wait for memory, so the link after it fetches its next slab."""
        return 1 if isinstance(self.evolve.stencils[0].weights, Interpolation) else None

    def schedule(self, training: bool, slopes: bool) -> Schedule:
        """`slopes` says whether any parameter wants a gradient."""
        stencils = self.evolve.stencils
        terms = list(range(len(stencils))) * self.evolve.rounds
        margins = self.margins or [0] * len(terms)
        kept: list[int] = []
        saved = []
        for number, term in enumerate(terms):
            selects, reads = _selects(stencils[term]), _adjoint_reads_input(stencils[term], slopes)
            if training and (selects or (reads and number > 0)):
                saved.append(KEPT + len(kept))
                kept.append(term)
            else:
                saved.append(INPUT if reads and number == 0 else NOTHING)

        runs = [number for number, term in enumerate(terms) if term not in self.inlined]
        places = _places(INPUT, len(runs))
        for place, number in enumerate(runs[:-1], 1):
            if saved[number + 1] and not _selects(stencils[terms[number + 1]]):
                places[place] = saved[number + 1]
        forward = tuple(
            Link(
                terms[n],
                margins[n],
                places[k],
                places[k + 1],
                saved[n],
                INPUT if n == self.fetcher else NOTHING,
            )
            for k, n in enumerate(runs)
        )

        # An adjoint fetches the input that the next one reads, or else the result.
        places = _places(GRADIENT, len(terms))[::-1]
        soon = [RESULT, *(RESULT if _selects(stencils[t]) else s for t, s in zip(terms, saved, strict=True))]
        backward = [
            Link(term, margins[n], places[n + 1], places[n], saved[n], soon[n])
            for n, term in enumerate(terms)
        ]
        return Schedule(tuple(kept), forward, tuple(reversed(backward)))


def fuse(evolve: Evolve, tiles: Sequence[tiling.CudaTile | None]) -> Fusion:
    """`tiles` are those of the terms, on a GPU."""
    pairs = enumerate(zip(evolve.stencils, tiles[1:], strict=False))
    inlined = frozenset(term for term, (stencil, tile) in pairs if tile and _pays_to_inline(stencil, tile))
    return Fusion(evolve, _margins(evolve), inlined)


def _pays_to_inline(stencil: Stencil, tile: tiling.CudaTile) -> bool:
    """The tile's margin is computed twice. Only a shift does less with a sample than memory costs."""
    staged, computed = len(tile.staged) * tile.elements, len(stencil.sources) * math.prod(tile.extents)
    return (
        isinstance(stencil.weights, Interpolation)
        and len(stencil.taps[0].offset) == 2
        and 100 * staged <= tile.shape.inlined_percent * computed
    )


def _margins(evolve: Evolve) -> tuple[int, ...] | None:
    """For each application of a term, how many rows around a slab the later ones read of its result.

    None unless the terms can be fused slab by slab: only the first may read rows from anywhere.
    """
    later = (evolve.stencils * evolve.rounds)[1:]
    anywhere = (isinstance(one.weights, Interpolation) or one.boundary == "periodic" for one in later)
    if evolve.layout.dimensions != 2 or not later or any(anywhere):
        return None
    radii = [tiling.radii_of(stencil)[1] for stencil in evolve.stencils] * evolve.rounds
    return tuple(itertools.accumulate(radii[:0:-1], initial=0))[::-1]


def _places(first: int, links: int) -> list[int]:
    """The buffers before, between and after so many links. EVEN may be the result's own memory."""
    return [first, *(EVEN + later % 2 for later in range(links - 1, 0, -1)), RESULT]


def _selects(stencil: Stencil) -> bool:
    return stencil.semiring.kind == "maxplus"


def _adjoint_reads_input(stencil: Stencil, slopes: bool) -> bool:
    return stencil.semiring.kind == "log" or (slopes and bool(stencil.weights.entries))
