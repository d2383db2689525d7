"""Times `mix` and `convolve` in semirings beside their peers, and prints the tables for the docs."""

from __future__ import annotations

import argparse
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from timing import both_ways, forward, markdown, milliseconds, peak_megabytes
from torch import Tensor, nn

import pdelang

# Rows, inputs and outputs.
SHAPES = ((4096, 64, 256), (1024, 1024, 1024))
GPU_SHAPES = (*SHAPES, (4096, 4096, 4096))
# With standard normal rows and fair weights, mu = 1 takes the shifted product and mu = 100 the exact kernel.
SEMIRINGS = ("maxplus", "log(1)", "log(100)", "bottleneck")
FIELDS = {
    "R2": ("T(2)", (8, 32, 64, 64)),
    "R3": ("T(3)", (2, 16, 32, 32, 32)),
    "M2": ("SE(2)", (2, 16, 8, 64, 64)),
}
PRODUCT_HEADER = ["Rows × in × out", "", "Forward, ms", "With backward, ms", "Time ÷ matmul's"]
PRODUCT_HEADER += ["Speed-up on tropical-gemm", "Peak MiB"]
Model = Callable[[Tensor], Tensor]


def timings(model: Model, parameters: Sequence[Tensor], u: Tensor, seconds: float) -> tuple[float, float]:
    """Forward, and forward with backward."""
    timed = partial(milliseconds, device=u.device.type, seconds=seconds)
    return timed(forward(model, u)), timed(both_ways(model, parameters, u))


def products(device: str, shapes: Sequence[tuple[int, int, int]], seconds: float = 1.0) -> list[list[object]]:
    """The rows for `mix` on `point`. tropical-gemm allocates outside torch, so its memory is not shown."""

    def rows(count: int, inputs: int, outputs: int) -> Iterator[list[object]]:
        u = torch.randn(count, inputs, device=device)
        layers: dict[str, nn.Module] = {"float32 matmul": nn.Linear(inputs, outputs, bias=False)}
        layers |= {name: pdelang.builtin("semirings").Dense(inputs, outputs, name) for name in SEMIRINGS}
        found = {}
        if device == "cpu" and importlib.util.find_spec("tropical_gemm"):
            from tropical_gemm.pytorch import tropical_maxplus_matmul

            weight = layers["maxplus"].get_parameter("mix.weight").detach().T.contiguous().requires_grad_()
            torch.testing.assert_close(tropical_maxplus_matmul(u, weight), layers["maxplus"](u))
            found["tropical-gemm"] = timings(
                lambda x: tropical_maxplus_matmul(x, weight), [weight], u, seconds
            )
        memory = {}
        for name, layer in layers.items():
            parameters = list(layer.to(device).parameters())
            found[name] = timings(layer, parameters, u, seconds)
            memory[name] = peak_megabytes(both_ways(layer, parameters, u), device)
        for name, times in found.items():
            peer = found.get("tropical-gemm") if name == "maxplus" else None
            yield [
                f"{count} × {inputs} × {outputs}",
                name,
                *times,
                _ratios(times, found["float32 matmul"]),
                _ratios(peer, times) if peer else "",
                memory.get(name, ""),
            ]

    return [row for shape in shapes for row in rows(*shape)]


def convolutions(device: str, shrink: int = 1, seconds: float = 1.0, compiled: bool = True) -> str:
    """A table of depthwise `convolve(5)`. Torch's convolution pads with zeros."""

    def rows(space: str, group: str, shape: Sequence[int]) -> Iterator[list[object]]:
        text = f"group {group}\nspace {space}\nlayer L(n, s, b) {{\nboundary b\nconvolve(5, semiring = s)\n}}"
        build, channels = pdelang.loads(text).L, shape[1]
        u = torch.randn(*shape[:-2], *(size // shrink for size in shape[-2:]), device=device)
        stock = nn.Conv2d if u.dim() == 4 else nn.Conv3d
        # On M2 it pads the orientations with zeros where they should wrap, which can only favour it.
        grouped = stock(channels, channels, 5, padding=2, groups=channels, bias=False).to(device)
        peers: dict[str, Model] = {"grouped convolution": grouped}
        if compiled:
            peers["the same, compiled"] = torch.compile(grouped)
        found = {name: timings(peer, [grouped.weight], u, seconds) for name, peer in peers.items()}
        best = [min(column) for column in zip(*found.values(), strict=True)]
        yield from ([space, name, *times, ""] for name, times in found.items())
        for semiring, boundary in (
            ("linear", "zero"),
            ("linear", "edge"),
            ("maxplus", "edge"),
            ("log(1)", "edge"),
        ):
            layer = build(channels, semiring, boundary).to(device)
            times = timings(layer, list(layer.parameters()), u, seconds)
            yield [space, f"{semiring}, {boundary}", *times, _ratios(best, times)]

    header = ["Space", "", "Forward, ms", "With backward, ms", "Speed-up on the better peer"]
    return markdown(header, (row for space, field in FIELDS.items() for row in rows(space, *field)))


def _ratios(above: Sequence[float], below: Sequence[float]) -> str:
    return ", ".join(f"{one / other:.2f}" for one, other in zip(above, below, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", choices=["mix", "convolve"])
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    seconds, shapes = (
        (0.01, ((32, 8, 16),)) if options.tiny else (1.0, GPU_SHAPES if options.device == "cuda" else SHAPES)
    )
    if options.only != "convolve":
        print(markdown(PRODUCT_HEADER, products(options.device, shapes, seconds)), end="\n\n")
    if options.only != "mix":
        print(convolutions(options.device, 8 if options.tiny else 1, seconds, not options.tiny))


if __name__ == "__main__":
    main()
