"""The timed cases of gpu.py. Each prints its rows as JSON, in a process that a fault cannot outlive."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import families
import flows
import networks
import semiring_layers
import sphere_cases
import torch
from timing import both_ways, forward, milliseconds
from torch.profiler import ProfilerActivity, profile

import pdelang
from pdelang.codegen.tiling import TileShape
from pdelang.runtime.backends import engine_for

Rows = Iterator[list[object]]
LARGE, SMALL, IMAGE = (8, 16, 8, 256, 256), (2, 16, 8, 32, 32), (1, 3, 584, 565)


def wait_for_turn() -> None:
    """Cases start and compile side by side, but have the device to themselves when they are timed."""
    torch.cuda.empty_cache()
    print("ready", flush=True)
    sys.stdin.read()


class Cases:
    def __init__(self, device: str) -> None:
        self.device = device
        self.seconds = 0.3 if device == "cuda" else 0.01

    def family(self, name: str, direction: str, peer: str) -> Rows:
        comparison = families.Comparison(name, direction, self._input(LARGE), peer)
        comparison.warm_up()
        wait_for_turn()
        yield comparison.row(self.seconds)

    def layers(self) -> Rows:
        wait_for_turn()
        for job, shape in [
            ("CDE layer", LARGE),
            ("CDE layer", (3, 10, 8, 301, 277)),
            ("CDE layer", SMALL),
            ("six-layer network", IMAGE),
            ("six-layer network", (4, 3, 64, 64)),
        ]:
            for name, work in self._passes(job, shape):
                launches = sum(count for _, count, _ in self._kernels(work))
                yield [
                    f"{job}, `{list(shape)}`",
                    name,
                    milliseconds(work, self.device, self.seconds),
                    launches,
                ]

    def kernels(self) -> Rows:
        wait_for_turn()
        for job, shape in [("CDE layer", LARGE), ("CDE layer", SMALL), ("six-layer network", IMAGE)]:
            for name, work in self._passes(job, shape):
                yield from ([f"{job}, `{list(shape)}`, {name}", *row] for row in self._kernels(work)[:18])

    def products(self) -> Rows:
        shapes = semiring_layers.GPU_SHAPES if self.device == "cuda" else [(32, 8, 16)]
        return self._rehearsed(partial(semiring_layers.products, self.device, shapes))

    def sphere(self) -> Rows:
        nsides = sphere_cases.NSIDES if self.device == "cuda" else [2]
        return self._rehearsed(partial(sphere_cases.chebyshev_rows, self.device, nsides))

    def flow(self) -> Rows:
        shapes = [flows.SHAPE, (4, 1, 8, 1024, 1024)] if self.device == "cuda" else [(1, 1, 8, 16, 16)]
        return self._rehearsed(
            lambda seconds: [
                row for shape in shapes for row in flows.step_rows(self.device, shape, 4, seconds)
            ]
        )

    def _rehearsed(self, rows: Callable[[float], list[list[object]]]) -> Rows:
        """A first, brief run compiles everything. Other processes may be using the device's memory."""
        with suppress(torch.OutOfMemoryError):
            rows(1e-3)
        wait_for_turn()
        yield from rows(self.seconds)

    def tiles(self, *shapes: str) -> Rows:
        u = self._input(LARGE)
        default = engine_for(u)
        assert default is not None
        dilation, diffusion = (families.family(name, u).layer for name in ("dilation", "diffusion"))
        works = [forward(dilation, u), lambda: dilation(u), forward(dilation, 100 * u), forward(diffusion, u)]
        works.append(forward(networks.build("pdelang", "CDE layer", u.shape[1]).to(self.device).eval(), u))
        engines = [replace(default, tile=TileShape(*map(int, shape.split(",")))) for shape in shapes]
        for engine in engines:
            with pdelang.backend(engine):
                for work in works:
                    work()
        wait_for_turn()
        for shape, engine in zip(shapes, engines, strict=True):
            with pdelang.backend(engine):
                yield [shape, *(milliseconds(work, self.device, self.seconds) for work in works)]

    def _input(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randn(shape if self.device == "cuda" else (1, *shape[1:-2], 8, 8), device=self.device)

    def _passes(self, job: str, shape: tuple[int, ...]) -> Iterator[tuple[str, Callable[[], object]]]:
        model, u = networks.build("pdelang", job, shape[1]).to(self.device), self._input(shape)
        yield "forward", forward(model.eval(), u)
        yield "forward + backward", both_ways(model.train(), model.parameters(), u)

    def _kernels(self, work: Callable[[], object]) -> list[tuple[str, int, float]]:
        """Each kernel that one call launches, how often, and for how many microseconds in all."""
        work()
        with profile(
            activities=[ProfilerActivity.CUDA if self.device == "cuda" else ProfilerActivity.CPU]
        ) as trace:
            work()
            if self.device == "cuda":
                torch.cuda.synchronize()
        events = [event for event in trace.key_averages() if event.device_type.name == "CUDA"]
        return sorted(
            ((one.key[:50], one.count, one.device_time_total) for one in events), key=lambda row: -row[2]
        )


if __name__ == "__main__":
    device, case, *arguments = sys.argv[1:]
    for row in getattr(Cases(device), case)(*arguments):
        print(json.dumps(row), flush=True)
