"""Trains a small M3 network to tell tubes from equally bright blobs, in volumes with thick slices."""

from __future__ import annotations

import argparse

import torch
from devices import add_device_option, chosen_device
from torch import Tensor, nn
from vessel_network import dice

import pdelang

# The size of a voxel, in the tensor's axis order.
SPACING = (1.5, 1.0, 1.0)
EXTENTS = (10, 16, 16)
RADIUS, BLOB_RADIUS, NOISE = 1.5, 2.0, 0.4


def volumes(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Noisy volumes of two straight tubes and six blobs each, and the tubes' masks: `[count, 1, D, H, W]`."""
    axes = [torch.arange(extent) * step for extent, step in zip(EXTENTS, SPACING, strict=True)]
    positions = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
    centres = torch.rand(count, 8, 1, 1, 1, 3, generator=generator) * positions[-1, -1, -1]
    to_tubes, to_blobs = (positions - centres).split([2, 6], dim=1)
    directions = nn.functional.normalize(torch.randn(count, 2, 1, 1, 1, 3, generator=generator), dim=-1)
    tubes = torch.linalg.cross(to_tubes, directions).norm(dim=-1).amin(1, keepdim=True) <= RADIUS
    blobs = to_blobs.norm(dim=-1).amin(1, keepdim=True) <= BLOB_RADIUS
    return (tubes | blobs) + NOISE * torch.randn(tubes.shape, generator=generator), tubes.float()


def tube_network(orientations: int, width: int = 4) -> nn.Module:
    m3, grid = pdelang.builtin("m3"), {"orientations": orientations, "spacing": SPACING}
    return nn.Sequential(
        m3.Lift(1, width, size=7, **grid),
        m3.CDE(width, width, **grid),
        m3.CDE(width, width, **grid),
        m3.Project(width, **grid),
        nn.Conv3d(width, 1, 1),
    )


def train(network: nn.Module, steps: int, generator: torch.Generator, device: torch.device) -> None:
    optimiser = torch.optim.Adam(network.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(1, steps + 1):
        volume, mask = (tensor.to(device) for tensor in volumes(2, generator))
        logits = network(volume)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, mask) + 1 - dice(logits.sigmoid(), mask)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--orientations", type=int, choices=[12, 42, 162], default=42)
    add_device_option(parser)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1:
        raise SystemExit(f"--steps must be at least 1, not {options.steps}.")
    device = chosen_device(options)

    torch.manual_seed(options.seed)
    generator = torch.Generator().manual_seed(options.seed)
    volume, mask = volumes(16, generator)
    network = tube_network(options.orientations).to(device)
    print(f"{sum(parameter.numel() for parameter in network.parameters()):,} parameters, on {device}")
    train(network, options.steps, generator, device)
    with torch.no_grad():
        found = network.eval()(volume.to(device)).cpu() > 0
    baseline = max(float(dice(volume > level, mask)) for level in torch.linspace(0, 1.5, 31))
    print(
        f"test Dice {dice(found, mask):.3f} over {len(mask)} volumes; the best threshold has {baseline:.3f}"
    )


if __name__ == "__main__":
    main()
