"""Trains small networks with semiring layers in place of activation functions, and prints their accuracy."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import semiring_data as data
import torch
from devices import add_device_option, chosen_device
from semiring_networks import convnext, fully_connected
from torch import nn
from tqdm import trange

import pdelang

SEMIRINGS = ("maxplus", "minplus", "log(-10)", "log(-1)", "log(1)", "log(10)")


class Experiment(NamedTuple):
    """`rates` are the peak learning rates of linear, tropical and logarithmic weights."""

    read: Callable[[], data.Task]
    build: Callable[[data.Task, str | None], nn.Module]
    epochs: int
    batch: int
    rates: tuple[float, float, float]
    decay: float = 0.01
    warm_up: float = 0.45


def experiments(heart: Path | None, fashion: Path | None) -> dict[str, Experiment]:
    """The settings of the fully connected networks are those of Table 8.1 in Smets's thesis."""

    def dense(width: int, normalised: bool, task: data.Task, semiring: str | None) -> nn.Module:
        return fully_connected(task.inputs[0].numel(), width, task.classes, semiring, normalised)

    def convolutional(task: data.Task, semiring: str | None) -> nn.Module:
        return convnext(task.classes, semiring, patch=task.inputs.shape[-1] // 7)

    images = partial(data.fashion, fashion, 28) if fashion else data.digits
    found = {
        "iris": Experiment(data.iris, partial(dense, 4, False), 40, 8, (0.02, 0.004, 0.04)),
        "circles": Experiment(data.circles, partial(dense, 16, True), 100, 32, (0.02, 0.01, 0.008)),
        "spheres": Experiment(data.spheres, partial(dense, 32, True), 100, 16, (0.02, 0.01, 0.008)),
        "convnext": Experiment(images, convolutional, 20, 32, (0.002, 0.04, 0.04), 0.005, 0.1),
    }
    if heart:
        read = partial(data.heart, heart)
        found["heart"] = Experiment(read, partial(dense, 48, False), 40, 16, (0.01, 0.008, 0.008), 0.05)
    if fashion:
        read = partial(data.fashion, fashion, 16)
        found["fashion"] = Experiment(read, partial(dense, 8, True), 40, 512, (0.008, 0.04, 0.04))
    return found


def accuracy(experiment: Experiment, task: data.Task, semiring: str | None, seed: int) -> float:
    """Trains one network, and gives its test accuracy in per cent."""
    torch.manual_seed(seed)
    network = experiment.build(task, semiring).to(task.inputs.device)
    rates = [experiment.rates[0], experiment.rates[2 if (semiring or "").startswith("log") else 1]]
    groups = pdelang.parameter_groups(network, lr=rates[1])
    optimiser = torch.optim.AdamW(groups, lr=rates[0], weight_decay=experiment.decay, fused=True)
    steps = experiment.epochs * math.ceil(len(task.labels) / experiment.batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, max(steps, 20), pct_start=experiment.warm_up, anneal_strategy="linear",
        div_factor=10, final_div_factor=100,
    )  # fmt: skip
    for _ in range(experiment.epochs):
        for batch in torch.randperm(len(task.labels)).to(task.labels.device).split(experiment.batch):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(task.inputs[batch]), task.labels[batch]).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        guesses = torch.cat([network(part).argmax(1) for part in task.test_inputs.split(512)])
    return 100 * (guesses == task.test_labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tasks", nargs="*", help="iris, circles, spheres, convnext, heart, fashion (default: all)"
    )
    parser.add_argument("--heart", type=Path, help="the heart-disease CSV file")
    parser.add_argument("--fashion", type=Path, help="a folder with FashionMNIST's idx files")
    parser.add_argument("--semirings", nargs="+", default=SEMIRINGS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--epochs", type=int, help="in place of each task's own")
    add_device_option(parser)
    options = parser.parse_args()
    known, device = experiments(options.heart, options.fashion), chosen_device(options)
    if unknown := [name for name in options.tasks if name not in known]:
        parser.error(
            f"no task {unknown[0]}: there are {', '.join(known)}, and more with --heart or --fashion"
        )
    if options.seeds < 1 or (options.epochs is not None and options.epochs < 1):
        parser.error("--seeds and --epochs must be at least 1")

    tasks = {name: known[name].read().to(device) for name in options.tasks or known}
    print(f"| Nonlinearity | {' | '.join(tasks)} |\n|{' --- |' * (1 + len(tasks))}")
    for semiring in (None, *options.semirings):
        cells = [semiring or ("ReLU or GELU" if "convnext" in tasks else "ReLU")]
        for name, task in tasks.items():
            experiment = known[name]._replace(epochs=options.epochs or known[name].epochs)
            seeds = trange(options.seeds, desc=f"{name}, {cells[0]}", leave=False, disable=None)
            scores = [accuracy(experiment, task, semiring, seed) for seed in seeds]
            cells.append(f"{statistics.mean(scores):.2f} ± {statistics.pstdev(scores):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)
    counts = (sum(map(torch.numel, known[n].build(t, "maxplus").parameters())) for n, t in tasks.items())
    print(f"| Parameters | {' | '.join(f'{count:,}' for count in counts)} |")


if __name__ == "__main__":
    try:
        main()
    except pdelang.Error as error:
        sys.exit(str(error))
