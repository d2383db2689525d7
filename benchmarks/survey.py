"""Times every term, step, semiring and space on the CPU, in every dtype and on inputs of several shapes."""

from __future__ import annotations

import argparse
import csv
import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from catalogue import ENTRIES, SPACES, Entry
from timing import both_ways, forward, markdown, milliseconds, peak_megabytes
from torch import Tensor, nn

import pdelang
from pdelang import ir
from pdelang.ir import sphere as sphere_ir
from pdelang.ir.graph import Apply
from pdelang.nn.sphere_terms import Diffusion

_SPHERE_NONZEROS = 7
VARIANTS = ("usual", "float64", "bfloat16", "compiled", "tenfold", "odd width", "batch 1", "tiny")
DTYPES = {"float64": torch.float64, "bfloat16": torch.bfloat16}


class Row(NamedTuple):
    layer: str
    variant: str
    shape: list[int]
    backward: bool
    milliseconds: float
    limit: float
    megabytes: float


def shape_of(entry: Entry, variant: str) -> list[int]:
    setting = SPACES[entry.space]
    shape = list(setting.base if "lift" in entry.lines[-1] else setting.shape)
    shape[1] = entry.channels or shape[1]
    spatial = range(len(shape) - setting.dimensions, len(shape))
    if variant == "tenfold":
        shape[spatial[0] if spatial else 0] *= 10
    elif variant == "odd width":
        shape[-1 if spatial else 0] -= 3 if spatial else 1
    elif variant in ("batch 1", "tiny"):
        shape[0] = 1
    if variant == "tiny":
        shape[spatial.start :] = [8] * len(spatial)
    return shape


def products(layer: pdelang.Layer) -> float:
    """The semiring's products, or a flow's operations, for each output, were none pruned or shared."""
    if series := [module.degree for module in layer.modules() if isinstance(module, Diffusion)]:
        return _SPHERE_NONZEROS * series[0]
    match layer.program.steps[0].primitive:
        case ir.Evolve(stencils=[ir.Stencil(weights=ir.Radial(poses=poses))]):
            return float((np.array(poses) >= 0).sum(1).mean())
        case ir.Evolve(stencils=[ir.Stencil(weights=ir.Interpolation(displacement=axes))]):
            return float(2 ** len(axes))
        case ir.Flow(parts=[ir.Explicit(graph=graph, steps=steps)]):
            return steps * sum(isinstance(node, Apply) for node in graph.nodes)
        case ir.Lift(in_channels=channels, basis=basis):
            return channels * float(basis.any(0).sum() / basis.shape[1])
        case ir.Convolve(channels, outputs, sources=sources, basis=basis):
            return (channels if outputs else 1) * len(sources[0]) * float(basis.any(0).sum() / basis.shape[1])
        case ir.Mix(in_channels=channels) | ir.Product(in_channels=channels):
            return channels
        case sphere_ir.Chebyshev(in_channels=channels, degree=degree):
            return channels * (degree + 1) + _SPHERE_NONZEROS * degree
    return 1


@cache
def product_milliseconds(dtype: torch.dtype) -> float:
    """The time of one multiply-add in torch's quickest dense kernel, a convolution or a matrix product."""
    matrix, image, kernel = (
        torch.randn(shape, dtype=dtype) for shape in ((1024, 1024), (4, 128, 32, 32), (128, 128, 5, 5))
    )
    multiplied = milliseconds(lambda: matrix @ matrix, "cpu", 0.3) / 1024**3
    convolved = milliseconds(lambda: torch.conv2d(image, kernel), "cpu", 0.3) / (4 * 28**2 * kernel.numel())
    return min(multiplied, convolved)


def measure(entry: Entry, variant: str, seconds: float) -> Iterator[Row]:
    torch.manual_seed(0)
    shape, dtype = shape_of(entry, variant), DTYPES.get(variant, torch.float32)
    layer, u = (
        SPACES[entry.space].layer(*entry.lines, channels=shape[1]).to(dtype),
        torch.randn(shape).to(dtype),
    )
    if entry.metric:
        nn.init.constant_(layer.get_parameter("G"), entry.metric)
    torch.compiler.reset()
    model: Callable[[Tensor], Tensor] = (
        torch.compile(layer, fullgraph=True) if variant == "compiled" else layer
    )
    out = forward(layer, u)()
    copy = (milliseconds(u.clone, "cpu", seconds / 4) + milliseconds(out.clone, "cpu", seconds / 4)) / 2
    arithmetic = (
        out.numel() * products(layer) * product_milliseconds(torch.promote_types(dtype, torch.float32))
    )
    # The backward pass gives two gradients, each of which can cost what the forward pass does.
    for passes, work in ((1, forward(model, u)), (3, both_ways(model, layer.parameters(), u))):
        time = milliseconds(work, "cpu", seconds)
        yield Row(
            entry.name, variant, shape, passes > 1, time, passes * max(copy, arithmetic), peak_megabytes(work)
        )


def summary(rows: list[Row]) -> list[object]:
    """The usual input's figures, and each variant's forward + backward time per element over the usual."""
    ahead, both = (row for row in rows if row.variant == "usual")
    cells: list[object] = [both.layer]
    for row in (ahead, both):
        cells += row.milliseconds, round(row.milliseconds / row.limit, 1)
    cells.append(both.megabytes)
    for row in rows:
        if row.backward and row.variant != "usual":
            relative = row.milliseconds / both.milliseconds * math.prod(both.shape) / math.prod(row.shape)
            # On `point`, a batch of 1 is the tiny input.
            shown = "" if row.variant == "batch 1" and len(row.shape) == 2 else round(relative, 1)
            cells.append(round(row.milliseconds, 2) if row.variant == "tiny" else shown)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--match", nargs="+", default=[""], help="only the layers whose names hold one of these"
    )
    parser.add_argument("--variants", nargs="*", choices=VARIANTS[1:], default=VARIANTS[1:])
    parser.add_argument("--seconds", type=float, default=0.1, help="for each figure (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("out/survey.csv"), help="for every figure")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    titles = ("tiny (ms)" if variant == "tiny" else variant for variant in options.variants)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads", end="\n\n")
    print(markdown(["Layer", "Forward (ms)", "÷ limit", "Both (ms)", "÷ limit", "Peak (MB)", *titles], []))
    with options.out.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(Row._fields)
        for entry in (one for one in ENTRIES if any(part in one.name for part in options.match)):
            rows = [
                row for one in ("usual", *options.variants) for row in measure(entry, one, options.seconds)
            ]
            table.writerows(rows)
            print(markdown([], [summary(rows)]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
