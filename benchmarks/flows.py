"""A step of total variation flow on M2 beside the same scheme in torch, and memory against the steps."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Iterator

import torch
from timing import both_ways, forward, markdown, milliseconds, peak_megabytes
from torch import Tensor, nn

import pdelang

SHAPE = (1, 1, 8, 256, 256)
EPS, STIFFNESS, DT = 0.001, 10, 0.0001
STEP_HEADER = ["Input", "Pass", "pdelang (ms a step)", "`torch.compile` (ms)", "Ratio", "Eager (ms)", "Ratio"]
MEMORY_HEADER = ["steps", "inference, in fields", "training, in fields"]


def flow(steps: int, orientations: int) -> nn.Module:
    """DT is short enough that no step is subdivided."""
    head = f"group SE(2)\nspace M2({orientations})\ntime {steps * DT}\nsteps {steps}\n"
    return pdelang.loads(head + f"layer Flow(c) {{\ndu/dt = tv(diagonal(1, 1, {STIFFNESS}), {EPS})\n}}").Flow(
        1
    )


def neighbours(u: Tensor) -> list[Tensor]:
    padded = nn.functional.pad(u, (1, 1, 1, 1, 0, 0), mode="replicate")
    spatial = padded[..., 1:-1, 2:], padded[..., 1:-1, :-2], padded[..., 2:, 1:-1], padded[..., :-2, 1:-1]
    return [*spatial, u.roll(1, 2), u.roll(-1, 2)]


def torch_step(u: Tensor) -> Tensor:
    angular = (u.shape[2] / (2 * math.pi * STIFFNESS)) ** 2

    def weighted(arms: list[Tensor]) -> Tensor:
        return 0.5 * (arms[0] + arms[1] + arms[2] + arms[3] + angular * (arms[4] + arms[5]))

    differences = [there - u for there in neighbours(u)]
    speed = torch.rsqrt(weighted([d * d for d in differences]) + EPS**2)
    return u + DT * weighted(
        [(speed + there) * d for there, d in zip(neighbours(speed), differences, strict=True)]
    )


def step_rows(
    device: str, shape: tuple[int, ...] = SHAPE, steps: int = 25, seconds: float = 1.0
) -> Iterator[list[object]]:
    """Rows under STEP_HEADER. In training, torch keeps every state, and pdelang computes them again."""

    def repeated(step: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def run(u: Tensor) -> Tensor:
            for _ in range(steps):
                u = step(u)
            return u

        return run

    u = torch.rand(shape, device=device)
    models = flow(steps, shape[2]), repeated(torch.compile(torch_step, dynamic=False)), repeated(torch_step)
    for model in models[1:]:
        torch.testing.assert_close(forward(models[0], u)() - u, forward(model, u)() - u, rtol=1e-3, atol=2e-6)
    for name, works in (
        ("forward", [forward(model, u) for model in models]),
        ("forward and backward", [both_ways(model, [], u) for model in models]),
    ):
        ours, compiled, eager = (milliseconds(work, device, seconds) / steps for work in works)
        yield [f"`{list(shape)}`", name, ours, compiled, compiled / ours, eager, eager / ours]


def memory_rows(device: str, shape: tuple[int, ...] = SHAPE) -> Iterator[list[object]]:
    """Rows under MEMORY_HEADER."""
    u = torch.rand(shape, device=device)
    for steps in (10, 100, 1000):
        model = flow(steps, shape[2])
        yield [
            steps,
            *(
                peak_megabytes(work, device) * 2**20 / u.nbytes
                for work in (forward(model, u), both_ways(model, [], u))
            ),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--size", type=int, default=SHAPE[-1], help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing; default: %(default)s")
    options = parser.parse_args()
    shape = (*SHAPE[:3], options.size, options.size)
    print(markdown(STEP_HEADER, step_rows(options.device, shape, seconds=options.seconds)), end="\n\n")
    print(markdown(MEMORY_HEADER, memory_rows(options.device, shape)))


if __name__ == "__main__":
    main()
