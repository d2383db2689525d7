"""Prints the milliseconds of one training step of the digit network: `python digit_step.py pdelang|lietorch`.

LieTorch's lift does not pad, so its first PDE layer sees 24 x 24 pixels where pdelang's sees 28 x 28.
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from timing import milliseconds
from torch import nn

sys.path.append(str(Path(__file__).parents[1] / "examples"))

BATCH = 32


def build(library: str) -> nn.Module:
    if library == "lietorch":
        from lietorch.models.rotnist import CDEPdeM2Classifier4

        network: nn.Module = CDEPdeM2Classifier4()
        return network
    from digit_networks import pde_network

    return pde_network()


def main(library: str) -> None:
    torch.manual_seed(0)
    network = build(library)
    optimiser = torch.optim.Adam(network.parameters())
    images, labels = torch.randn(BATCH, 1, 28, 28), torch.randint(10, (BATCH,))

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()

    print(milliseconds(step, "cpu", 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
