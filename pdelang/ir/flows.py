"""Expression terms, as graphs that are stepped explicitly."""

from __future__ import annotations

from dataclasses import dataclass

from pdelang.expression import Entry, entries
from pdelang.ir.fields import Layout
from pdelang.ir.graph import Graph
from pdelang.ir.stencils import Evolve


@dataclass(frozen=True)
class Explicit:
    """Replace `Input(0)` by the graph's result, `steps` times. `term` is the spec's text for it."""

    term: str
    graph: Graph
    steps: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.graph.entries


@dataclass(frozen=True)
class Fit:
    """A gauge frame: the results of `frame`, on field number `field` after `steps` steps of `smoothing`."""

    field: int
    smoothing: Graph
    steps: int
    frame: Graph


@dataclass(frozen=True)
class Flow:
    """Apply the parts in order, `rounds` times, to the first of `fields` fields of one shape.

    The graphs' inputs are the fields, and then the results of `fits`, which pass no gradient.
    """

    origin: str
    layout: Layout
    periodic: bool
    fields: int
    fits: tuple[Fit, ...]
    parts: tuple[Explicit | Evolve, ...]
    rounds: int

    @property
    def entries(self) -> tuple[Entry, ...]:
        readers = (*self.parts, *(fit.frame for fit in self.fits))
        return entries(*(entry for reader in readers for entry in reader.entries))
