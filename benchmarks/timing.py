"""Timing that the CPU and GPU benchmarks share. It needs only torch, so LieTorch's Python can run it."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile


def milliseconds(work: Callable[[], object], device: str, seconds: float = 1.0) -> float:
    """The median time of a call, the host's share included, after a warm-up."""

    def batch(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    wait: Callable[[], object] = torch.cuda.synchronize if device == "cuda" else lambda: None
    batch(2)
    once = batch(1)
    calls = max(1, int(seconds / 15 / once))
    return 1e3 * statistics.median(batch(calls) for _ in range(max(3, min(15, int(seconds / once)))))


def side_by_side(works: Sequence[Callable[[], object]], seconds: float = 1.0, rounds: int = 5) -> list[float]:
    """CPU times, taken by turns, so that a change in the machine's pace meets them all."""
    times = [[milliseconds(work, "cpu", seconds / rounds) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_megabytes(work: Callable[[], object], device: str = "cpu") -> float:
    """The most that a call holds from torch's allocator, its results included."""
    work()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    assert trace.profiler is not None and trace.profiler.kineto_results is not None
    events = (event for event in trace.profiler.kineto_results.events() if event.name() == "[memory]")
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(max(itertools.accumulate(changes, initial=0))) / 2**20


def forward(model: Callable[[Tensor], Tensor], u: Tensor) -> Callable[[], Tensor]:
    return torch.no_grad()(lambda: model(u))


def both_ways(
    model: Callable[[Tensor], Tensor], parameters: Iterable[Tensor], u: Tensor
) -> Callable[[], object]:
    """Forward, and backward to the input and every parameter."""
    u = u.detach().requires_grad_()
    wanted = [u, *parameters]
    grad = torch.randn_like(model(u))
    return lambda: torch.autograd.grad(model(u), wanted, grad)


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return (
            str(value)
            if not isinstance(value, float)
            else f"{value:,.0f}"
            if value >= 100
            else f"{value:.3g}"
        )

    return "\n".join(
        "| " + " | ".join(map(cell, row)) + " |" for row in (header, ["---"] * len(header), *rows)
    )
