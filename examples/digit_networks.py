"""The digit classifiers of Smets's thesis (section 7.4). Each maps `[B, 1, 28, 28]` to ten scores."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from torch import nn

import pdelang


def pde_network() -> nn.Sequential:
    return _equivariant("CDE", width=12)


def group_network() -> nn.Sequential:
    return _equivariant("Convolve", width=6)


def lenet5() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, 120), nn.Tanh(), nn.Dropout(0.1)),
        *(nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)),
    )


NETWORKS: dict[str, tuple[str, Callable[[], nn.Module]]] = {
    "lenet": ("LeNet-5", lenet5),
    "gcnn": ("G-CNN", group_network),
    "pde": ("PDE network", pde_network),
}


def _equivariant(inner: str, width: int) -> nn.Sequential:
    spec = pdelang.load(Path(__file__).with_name("digits.pde"))
    return nn.Sequential(
        spec.Lift(1, 6),
        spec.layers[inner](6, width, extent=14),
        nn.Dropout3d(0.1),
        spec.layers[inner](width, 8, extent=5),
        spec.Project(8),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(8 * 5 * 5, 10),
    )
