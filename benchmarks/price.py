"""The price of equivariance: the six-layer network beside a plain CNN, and how the CDE layer scales."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from timing import both_ways, forward, markdown, peak_megabytes, side_by_side
from torch import Tensor, nn

import pdelang

sys.path.append(str(Path(__file__).parents[1] / "examples"))

from vessel_data import read_folder
from vessel_network import dice, train, vessel_network

PATCHES, IMAGE = (2, 3, 64, 64), (1, 3, 584, 565)
TRAINING_STEPS = 300


def training_step(network: nn.Module, u: Tensor) -> Callable[[], None]:
    """With a learning rate of 0, so that the parameters stay those under test."""
    optimiser = torch.optim.Adam(network.parameters(), lr=0, fused=True)
    truth = (torch.rand_like(u[:, :1]) < 0.1).float()

    def step() -> None:
        optimiser.zero_grad()
        (1 - dice(network(u), truth, epsilon=1)).backward()
        optimiser.step()

    return step


def _cases(data: Path | None) -> Iterator[tuple[str, nn.Module, Tensor]]:
    torch.manual_seed(0)
    network = vessel_network()
    yield from (("fresh", network, torch.randn(shape)) for shape in (PATCHES, IMAGE))
    if data:
        training, test = read_folder(data)
        train(network, training, TRAINING_STEPS, torch.device("cpu"))
        photo = test[0].standardised()
        patches = torch.stack([photo[:, at : at + 64, at : at + 64] for at in (100, 300)])
        yield from (("trained", network, u) for u in (patches, photo[None]))


def against_cnn(data: Path | None) -> str:
    rows, plain = [], vessel_network(kind="cnn")
    for state, network, u in _cases(data):
        for name, work in (("forward", forward), ("training step", training_step)):
            ours, theirs = side_by_side([work(network, u), work(plain, u)], 2)
            rows.append((f"`{list(u.shape)}`, {state}", name, ours, theirs, ours / theirs))
    return markdown(["Input and parameters", "Pass", "PDE network (ms)", "Plain CNN (ms)", "Ratio"], rows)


def _with_threads(threads: int, work: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        work()
        torch.set_num_threads(before)

    return run


def scaling() -> str:
    torch.manual_seed(0)
    layer, rows = pdelang.builtin("m2").CDE(16, 16), []
    passes: dict[str, Callable[[Tensor], Callable[[], object]]] = {
        "forward": lambda u: forward(layer, u),
        "forward + backward": lambda u: both_ways(layer, layer.parameters(), u),
    }
    for batch in (2, 1):
        usual, tenfold = torch.randn(batch, 16, 8, 64, 64), torch.randn(batch, 16, 8, 160, 256)
        for name, work in passes.items():
            works = [
                _with_threads(1, work(usual)),
                _with_threads(2, work(usual)),
                work(tenfold),
                tenfold.clone,
            ]
            one, two, large, copy = side_by_side(works)
            copies = copy * (1 if name == "forward" else 2)
            memory = peak_megabytes(work(tenfold)) / peak_megabytes(work(usual))
            rows.append(
                (f"`{list(usual.shape)}`", name, one / two, large / two, (large - copies) / two, memory)
            )
    header = ["Two threads against one", "Tenfold: time", "less a copy for each output", "memory"]
    return markdown(["CDE layer", "Pass", *header], rows)
