"""The kernels of a flow, and where each keeps its intermediate fields."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pdelang import ir
from pdelang.codegen.adjoint import adjoint
from pdelang.codegen.dialect import Dialect
from pdelang.codegen.stages import Staged
from pdelang.expression import Entry, Input
from pdelang.ir.graph import Graph

_SHARED_BYTES = 48 * 1024
# The points of a CUDA block, from x on, with a thread for each. The first that fits is taken.
_BLOCKS: dict[int, list[tuple[int, ...]]] = {
    1: [(256,)],
    2: [(32, 16), (32, 8), (16, 16), (16, 8)],
    3: [(16, 8, 8), (8, 8, 8)],
}
# The least share of a block's points that must lie within its halo.
_EFFICIENCY = 0.35
# Past this many nodes times fibres, the loop over fibres is not unrolled.
_UNROLLED_NODES = 1200


class Ring(NamedTuple):
    """The CPU keeps a field's latest `slabs` slabs, from slot `first` of a task's memory."""

    first: int
    slabs: int


class Sweep:
    """One pass of a graph over a field. Its first `outputs` results are fields, and the rest are summed."""

    def __init__(
        self, name: str, graph: Graph, inputs: int, outputs: int, flow: ir.Flow, dialect: Dialect
    ) -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self.staged, self.layout, self.dialect = Staged(graph), flow.layout, dialect
        self.stages, self.fields = self.staged.stages, list(self.staged.fields.values())
        self.columns = len(graph.results) - outputs
        self.halo = len(self.stages) - 1
        self.unrolled = len(graph.nodes) * (flow.layout.fibres or 1) <= _UNROLLED_NODES

    @functools.cached_property
    def copied(self) -> list[str]:
        """The inputs that are read at spatial neighbours, which the CPU gives a ring too."""
        return sorted({r.source for stage in self.stages for r in stage.reads if r.side} - set(self.fields))

    @functools.cached_property
    def rings(self) -> dict[str, Ring]:
        """Each stage runs one slab ahead of the next."""
        born = dict.fromkeys(self.copied, -1) | {f: i for i, s in enumerate(self.stages) for f in s.writes}
        rings, first = {}, 0
        for source, start in born.items():
            reads = ((i, r) for i, stage in enumerate(self.stages) for r in stage.reads if r.source == source)
            slabs = max(i + 1 + (read.side is not None) for i, read in reads) - start
            rings[source] = Ring(first, slabs if self.layout.dimensions > 1 else 1)
            first += rings[source].slabs
        return rings

    @functools.cached_property
    def block(self) -> tuple[int, ...] | None:
        """The CUDA block of a fused kernel. Without one, each stage is a kernel of its own."""
        per_thread = len(self.fields) * (self.layout.fibres or 1) * self.dialect.real_bytes
        for block in _BLOCKS[self.layout.dimensions] if self.fields else ():
            threads, useful = math.prod(block), math.prod(max(n - 2 * self.halo, 0) for n in block)
            sums = self.columns * (threads // 32 + 2) * self.dialect.real_bytes * 2
            # A thread of a full block has 64 registers, which only a small graph fits in.
            crowded = threads > 512 and len(self.staged.graph.nodes) > 150
            if (
                per_thread * threads + sums <= _SHARED_BYTES
                and useful >= _EFFICIENCY * threads
                and not crowded
            ):
                return block
        return None


@dataclass(frozen=True)
class FlowPlan:
    """Sweeps are made when first asked for, so that inference never derives an adjoint."""

    flow: ir.Flow
    dialect: Dialect

    @functools.cached_property
    def inputs(self) -> int:
        return self.flow.fields + sum(len(fit.frame.results) for fit in self.flow.fits)

    @functools.cached_property
    def steps(self) -> dict[int, Sweep]:
        """By the number of the part."""
        return {i: self._sweep(f"step_{i}", graph, self.inputs, 1) for i, graph in self._graphs.items()}

    @functools.cached_property
    def adjoints(self) -> dict[int, Sweep]:
        """The last input is the result's gradient."""
        flow = self.flow
        variables: list[Input | Entry] = [*map(Input, range(flow.fields)), *flow.entries]
        graphs = {
            i: adjoint(g, variables, Input(self.inputs), flow.periodic) for i, g in self._graphs.items()
        }
        return {i: self._sweep(f"adjoint_{i}", g, self.inputs + 1, flow.fields) for i, g in graphs.items()}

    @functools.cached_property
    def fits(self) -> list[tuple[Sweep, Sweep]]:
        return [
            (
                self._sweep(f"smooth_{i}", f.smoothing, 1, 1),
                self._sweep(f"fit_{i}", f.frame, 1, len(f.frame.results)),
            )
            for i, f in enumerate(self.flow.fits)
        ]

    def sweeps(self, passes: tuple[str, ...]) -> list[Sweep]:
        forward = [*(sweep for pair in self.fits for sweep in pair), *self.steps.values()]
        return [
            *(forward if "forward" in passes else ()),
            *(self.adjoints.values() if "backward" in passes else ()),
        ]

    @property
    def _graphs(self) -> dict[int, Graph]:
        return {i: part.graph for i, part in enumerate(self.flow.parts) if isinstance(part, ir.Explicit)}

    def _sweep(self, name: str, graph: Graph, inputs: int, outputs: int) -> Sweep:
        return Sweep(name, graph, inputs, outputs, self.flow, self.dialect)


@functools.lru_cache(maxsize=64)
def plan_flow(flow: ir.Flow, dialect: Dialect) -> FlowPlan:
    return FlowPlan(flow, dialect)


def with_named_terms(steps: Sequence[ir.Step]) -> Iterator[ir.Step]:
    """Each step, and after a flow its named terms, which have sources of their own."""
    for step in steps:
        yield step
        for index, part in enumerate(step.primitive.parts if isinstance(step.primitive, ir.Flow) else ()):
            if isinstance(part, ir.Evolve):
                yield ir.Step(f"{step.name}_part_{index}", part)
