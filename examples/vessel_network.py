"""The vessel networks of Smets's thesis (section 7.3): their layout, training and score."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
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


def _pde_body(layers: int) -> list[nn.Module]:
    m2 = pdelang.builtin("m2")
    width = {6: 16, 12: 10}[layers]
    inner = [m2.CDE(width, 16 if index == layers - 3 else width) for index in range(layers - 2)]
    return [m2.Lift(3, width), *_with_dropout(inner, (0, 4), nn.Dropout3d), m2.Project(16)]


def _group_body(layers: int) -> list[nn.Module]:
    m2, gcnn = pdelang.builtin("m2"), pdelang.load(Path(__file__).with_name("gcnn.pde"))
    inner = [*(gcnn.Convolve(10, 10) for _ in range(layers - 3)), gcnn.Convolve(10, 16, size=1)]
    dropped = {6: (0, 2), 12: (0, 4)}[layers]
    return [m2.Lift(3, 10), nn.ReLU(), *_with_dropout(inner, dropped, nn.Dropout3d), m2.Project(16)]


def _plain_body(layers: int) -> list[nn.Module]:
    def block(inputs: int, outputs: int, size: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, size, padding="same", padding_mode="replicate", bias=False)
        nn.init.xavier_uniform_(convolution.weight, gain=nn.init.calculate_gain("relu"))
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    # The fifth layer is 1 x 1 at both depths.
    inner = [
        block(24, 16 if index == layers - 3 else 24, 1 if index == 3 else 5) for index in range(layers - 2)
    ]
    return [block(3, 24, 7), *_with_dropout(inner, {6: (0, 2), 12: (0, 4, 7)}[layers], nn.Dropout2d)]


def _with_dropout(
    layers: Sequence[nn.Module], after: Sequence[int], dropout: Callable[[float], nn.Module]
) -> Iterator[nn.Module]:
    for index, layer in enumerate(layers):
        yield layer
        if index in after:
            yield dropout(0.1)


NETWORKS = {"pde": _pde_body, "gcnn": _group_body, "cnn": _plain_body}


def vessel_network(layers: int = 6, kind: str = "pde") -> nn.Sequential:
    """Gives each pixel's probability of lying on a vessel. The lift and the head count as layers."""
    return nn.Sequential(*NETWORKS[kind](layers), nn.Conv2d(16, 1, 1, bias=False), nn.Sigmoid())


def dice(found: Tensor, truth: Tensor, epsilon: float = 0.0) -> Tensor:
    return (2 * (found * truth).sum() + epsilon) / (found.sum() + truth.sum() + epsilon)


def rank() -> int:
    return distributed.get_rank() if _is_distributed() else 0


def parallel(network: nn.Module, device: torch.device) -> nn.Module:
    """Under torchrun, the processes start from the first one's weights and average their gradients."""
    if not _is_distributed():
        return network
    if device.type == "cuda":
        # Torch shares batch statistics only between GPUs.
        network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
    return nn.parallel.DistributedDataParallel(network)


def _is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def train(network: nn.Module, samples: Sequence[Sample], steps: int, device: torch.device) -> None:
    stacks = [torch.cat([one.standardised(), one.vessels[None]]).to(device) for one in samples]
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(steps, 1))
    network.train()
    for step in (progress := tqdm(range(steps), desc="training", unit="step", disable=rank() != 0)):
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
