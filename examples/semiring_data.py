"""The data sets of the semiring examples. Their splits do not depend on any run's seed."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import NamedTuple

import torch
from digit_data import read_part
from torch import Tensor, nn

from pdelang import InputError


class Task(NamedTuple):
    inputs: Tensor
    labels: Tensor
    test_inputs: Tensor
    test_labels: Tensor

    def to(self, device: torch.device) -> Task:
        return Task(*(tensor.to(device) for tensor in self))

    @property
    def classes(self) -> int:
        return 1 + int(max(self.labels.max(), self.test_labels.max()))


def iris() -> Task:
    """In centimetres. Centring would put one class at the origin, where a network without biases is blind."""
    return _split(*_from_scikit_learn("load_iris"), 0.3)


def digits() -> Task:
    """The UCI handwritten digits, as `[N, 1, 8, 8]`."""
    pixels, labels = _from_scikit_learn("load_digits")
    return _split(pixels.view(-1, 1, 8, 8) / 16, labels, 0.7)


def circles() -> Task:
    """Nine discs of one class, in the holes of a large disc of the other."""
    random = torch.Generator().manual_seed(42)
    points = 4 * torch.rand(40_000, 2, generator=random) - 2
    distances = torch.cdist(points, torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 2)).amin(1)
    inner, outer = points[distances < 0.25], points[(distances > 0.35) & (points.norm(dim=1) < 2)]
    return _two_classes(inner[:1600], outer[:1600])


def spheres() -> Task:
    """Nine units in a square. Each is a ball inside a shell of the other class, inside a shell of its own."""
    random = torch.Generator().manual_seed(42)

    def shells(low: float, high: float, count: int) -> Tensor:
        directions = nn.functional.normalize(torch.randn(count, 3, generator=random), dim=1)
        radii = low + (high - low) * torch.rand(count, 1, generator=random)
        centres = torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 2, torch.zeros(1))
        return centres[torch.arange(count) % 9] + radii * directions

    return _two_classes(torch.cat([shells(0, 0.1, 2000), shells(0.4, 0.45, 2000)]), shells(0.22, 0.28, 4000))


def heart(file: Path) -> Task:
    """A CSV file with a header, whose last column is the class. Repeated rows count once."""
    try:
        with file.open(newline="", encoding="utf-8-sig") as lines:
            table = torch.tensor([list(map(float, row)) for row in list(csv.reader(lines))[1:] if row])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as a table of numbers: {error}") from error
    if table.dim() != 2 or len(table := table.unique(dim=0)) < 4 or table.shape[1] < 2:
        raise InputError(f"Expected {file} to have at least 4 distinct rows and 2 columns.")
    if not table.isfinite().all():
        raise InputError(f"Expected only finite numbers in {file}.")
    return _standardised(_split(table[:, :-1], (table[:, -1] > 0).long(), 0.7))


def fashion(folder: Path, size: int) -> Task:
    """FashionMNIST's four idx files, as `[N, 1, size, size]`."""
    training, test = read_part(folder, "train"), read_part(folder, "t10k")
    small = [nn.functional.interpolate(part.images, size, mode="area") for part in (training, test)]
    return Task(small[0], training.labels, small[1], test.labels)


def _from_scikit_learn(loader: str) -> tuple[Tensor, Tensor]:
    try:
        from sklearn import datasets
    except ImportError as error:
        raise InputError("This data set comes with scikit-learn: `pip install scikit-learn`.") from error
    inputs, labels = getattr(datasets, loader)(return_X_y=True)
    return torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels)


def _two_classes(first: Tensor, second: Tensor) -> Task:
    labels = torch.arange(len(first) + len(second)) >= len(first)
    return _split(torch.cat([first, second]), labels.long(), 0.2)


def _split(inputs: Tensor, labels: Tensor, share: float) -> Task:
    """That share of each class is for training."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(42))
    training = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique():
        members = order[labels[order] == label]
        training[members[: round(share * len(members))]] = True
    return Task(inputs[training], labels[training], inputs[~training], labels[~training])


def _standardised(task: Task) -> Task:
    deviation, mean = torch.std_mean(task.inputs, 0)
    inputs, test_inputs = (
        (one - mean) / deviation.clamp(min=1e-6) for one in (task.inputs, task.test_inputs)
    )
    return task._replace(inputs=inputs, test_inputs=test_inputs)
