"""The vessel networks of Smets's thesis (section 7.3): their layout, training and score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

import pdelang

PATCH, BATCH = 64, 4


class Sample(NamedTuple):
    """`photo` is `[3, H, W]` from 0 to 1, and `vessels` is `[H, W]` and boolean."""

    photo: Tensor
    vessels: Tensor

    def standardised(self) -> Tensor:
        deviation, mean = torch.std_mean(self.photo, (1, 2), keepdim=True)
        return (self.photo - mean) / deviation.clamp(min=1e-6)


def vessel_network(layers: int = 6) -> nn.Sequential:
    """Gives each pixel's probability of lying on a vessel. The lift and the head count as layers."""
    m2 = pdelang.builtin("m2")
    width = {6: 16, 12: 10}[layers]
    body: list[nn.Module] = []
    for index in range(layers - 2):
        body.append(m2.CDE(width, 16 if index == layers - 3 else width))
        if index in (0, 4):
            body.append(nn.Dropout3d(0.1))
    return nn.Sequential(
        m2.Lift(3, width), *body, m2.Project(16), nn.Conv2d(16, 1, 1, bias=False), nn.Sigmoid()
    )


def dice(found: Tensor, truth: Tensor, epsilon: float = 0.0) -> Tensor:
    return (2 * (found * truth).sum() + epsilon) / (found.sum() + truth.sum() + epsilon)


def train(network: nn.Module, samples: Sequence[Sample], steps: int, device: torch.device) -> None:
    stacks = [torch.cat([one.standardised(), one.vessels[None]]).to(device) for one in samples]
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(steps, 1))
    network.train()
    for step in (progress := tqdm(range(steps), desc="training", unit="step")):
        batch = torch.stack([_random_patch(stacks) for _ in range(BATCH)])
        loss = 1 - dice(network(batch[:, :3]), batch[:, 3:], epsilon=1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 10 == 0:
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def segment(network: nn.Module, sample: Sample, device: torch.device) -> Tensor:
    probability: Tensor = network.eval()(sample.standardised()[None].to(device))
    return probability[0, 0].cpu() > 0.5


def _random_patch(stacks: Sequence[Tensor]) -> Tensor:
    stack = stacks[int(torch.randint(len(stacks), ()))]
    top, left = (int(torch.randint(extent - PATCH + 1, ())) for extent in stack.shape[1:])
    return stack[:, top : top + PATCH, left : left + PATCH]
