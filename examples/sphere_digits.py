"""Digits drawn on the sphere, and two small networks that classify them."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from digit_data import Digits
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from tqdm import trange

import pdelang

NSIDE, BATCH, RATE = 16, 32, 0.02


def on_sphere(digits: Digits, *, rotated: bool) -> Digits:
    """Projects each image stereographically onto the northern half, or onto a uniformly turned half."""
    count, space = len(digits.labels), pdelang.builtin("sphere").Project.lower(1, NSIDE).space
    turns = Rotation.random(count, 0) if rotated else Rotation.identity(count)
    points, fields = digits.images.new_tensor(space.points), []
    for images, matrices in zip(
        digits.images.split(256), points.new_tensor(turns.as_matrix()).split(256), strict=True
    ):
        turned = points @ matrices
        places = turned[..., :2] / (1 + turned[..., 2:]).clamp(min=1e-6)
        fields.append(nn.functional.grid_sample(images, places[:, None], align_corners=False)[:, :, 0])
    return Digits(torch.cat(fields), digits.labels)


def _classifier(fine: list[nn.Module], coarse: list[nn.Module]) -> nn.Module:
    """From 1 channel to 16 at NSIDE, and on to 64 at half of it.

    Nothing as small as a pixel turns exactly, so the input is smoothed by one.
    """
    spec = pdelang.builtin("sphere")
    smooth = spec.Smooth(1, NSIDE, duration=0.5 / NSIDE**2, order="nested")
    head = [spec.Project(64, NSIDE // 2, "mean"), nn.BatchNorm1d(64), nn.Linear(64, 10)]
    return nn.Sequential(smooth, *fine, spec.Pool(16, NSIDE, "mean"), *coarse, *head)


def deepsphere() -> nn.Module:
    def layer(inputs: int, outputs: int, nside: int) -> nn.Module:
        chebyshev = pdelang.builtin("sphere").Chebyshev(inputs, outputs, nside, graph="hkg(neighbours = 40)")
        return nn.Sequential(chebyshev, nn.BatchNorm1d(outputs), nn.ReLU())

    return _classifier([layer(1, 16, NSIDE)], [layer(16, 32, NSIDE // 2), layer(32, 64, NSIDE // 2)])


def pde_network() -> nn.Module:
    """A maximum over few pixels depends on where they lie, so dilation and erosion get the fine grid."""
    spec = pdelang.builtin("sphere")
    coarse = [spec.Heat(*widths, NSIDE // 2) for widths in ((16, 32), (32, 32), (32, 64))]
    return _classifier([nn.Conv1d(1, 16, 1), spec.Morph(16, 16, NSIDE)], [*coarse])


NETWORKS = {"DeepSphere": deepsphere, "PDE": pde_network}


def train(build: Callable[[], nn.Module], digits: Digits, epochs: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    network = build().to(digits.images.device)
    optimiser = torch.optim.Adam(network.parameters(), lr=RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, epochs * math.ceil(len(digits.labels) / BATCH)
    )
    for _ in trange(epochs, unit="epoch", leave=False, disable=None):
        # Batch norm needs several digits in a batch.
        for batch in torch.randperm(len(digits.labels)).tensor_split(math.ceil(len(digits.labels) / BATCH)):
            loss: Tensor = nn.functional.cross_entropy(network(digits.images[batch]), digits.labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network.eval()
