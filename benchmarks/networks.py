"""Measures whole layers and networks in a fresh process, and prints JSON.

Run it with pdelang's Python or with LieTorch's: `python networks.py pdelang|lietorch time|memory`.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from timing import both_ways, forward, milliseconds
from torch import nn

sys.path.append(str(Path(__file__).parents[1] / "examples"))

SHAPES: dict[str, list[tuple[int, ...]]] = {
    "dilation": [(2, 16, 8, 64, 64)],
    "CDE layer": [(2, 16, 8, 64, 64), (1, 4, 8, 16, 16), (1, 16, 8, 201, 173)],
    "six-layer network": [(2, 3, 64, 64)],
}


def build(library: str, job: str, channels: int) -> nn.Module:
    torch.manual_seed(0)
    model: nn.Module
    if library == "lietorch":
        from lietorch.models import drive
        from lietorch.nn import m2

        # LieTorch's alpha is half of ours.
        if job == "dilation":
            model = m2.FractionalDilationM2(channels, (5, 5, 5), 0.65)
        elif job == "CDE layer":
            model = m2.CDEPdeLayerM2(channels, channels, (5, 5, 5), 1, 0.65)
        else:
            model = drive.CDEPdeNN6(channels)
        return model
    from families import family
    from vessel_network import vessel_network

    import pdelang

    if job == "dilation":
        return family(job, torch.empty(1, channels, 8, 1, 1)).layer
    return pdelang.builtin("m2").CDE(channels, channels) if job == "CDE layer" else vessel_network()


def resident_megabytes(work: Callable[[], object]) -> float:
    """How far one call raises the resident memory. Linux only."""

    def peak() -> float:
        found = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
        assert found
        return int(found[1]) / 1024

    work()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


def main(library: str, quantity: str) -> None:
    results = {}
    for job, shapes in SHAPES.items():
        for shape in shapes[: 1 if quantity == "memory" else None]:
            model, u = build(library, job, shape[1]), torch.randn(shape)
            passes = {
                "forward": forward(model, u),
                "forward + backward": both_ways(model, model.parameters(), u),
            }
            for name, work in passes.items():
                figure = resident_megabytes(work) if quantity == "memory" else milliseconds(work, "cpu", 2)
                results[f"{job}, `{list(shape)}`, {name}"] = figure
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
