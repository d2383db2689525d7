"""Trains a PDE network, a G-CNN or a CNN to segment retinal vessels, on a CHASE_DB1 or a DRIVE folder."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from devices import add_device_option, chosen_device, joined
from vessel_data import DataError, read_folder, save_picture
from vessel_network import NETWORKS, Sample, dice, parallel, rank, segment, train, vessel_network

CHECKPOINT = "network.pt"


def options_parser(description: str | None, name: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps, help="default: %(default)s")
    parser.add_argument("--network", choices=NETWORKS, default="pde", help="default: %(default)s")
    parser.add_argument("--layers", type=int, choices=[6, 12], default=6)
    add_device_option(parser)
    parser.add_argument("--seed", type=int, default=0)
    fresh = Path("out", time.strftime(f"{name}-%Y%m%d-%H%M%S"))
    parser.add_argument(
        "--out", type=Path, default=fresh, help="for the results (default: a new folder in out/)"
    )
    return parser


def run(options: argparse.Namespace, training: Sequence[Sample], test: Sequence[Sample]) -> None:
    if options.steps < 1:
        raise SystemExit(f"--steps must be at least 1, not {options.steps}.")
    with joined(chosen_device(options)) as device:
        if rank() == 0:
            _prepare(options.out)
        torch.manual_seed(options.seed + rank())
        network = vessel_network(options.layers, options.network).to(device)
        if rank() == 0:
            count = sum(parameter.numel() for parameter in network.parameters())
            print(
                f"{options.layers} layers, {count:,} parameters, {len(training)} training images, on {device}"
            )
        train(parallel(network, device), training, options.steps, device)
        if rank() != 0:
            return
    _report(network, test, options.out, device)


def _prepare(folder: Path) -> None:
    if (folder / CHECKPOINT).exists():
        raise SystemExit(f"{folder / CHECKPOINT} exists. Choose another --out.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"Cannot use --out: {error}") from error


def _report(network: torch.nn.Module, test: Sequence[Sample], folder: Path, device: torch.device) -> None:
    checkpoint, picture = folder / CHECKPOINT, folder / "result.png"
    torch.save({name: value.cpu() for name, value in network.state_dict().items()}, checkpoint)
    found = [segment(network, sample, device) for sample in test]
    scores = torch.stack([dice(one, sample.vessels) for one, sample in zip(found, test, strict=True)])
    save_picture(picture, test[0], found[0])
    print(f"test Dice {scores.mean():.4f} over {len(test)} images")
    print(f"wrote {checkpoint} and {picture}")


def main() -> None:
    parser = options_parser(__doc__, "vessels", steps=2000)
    parser.add_argument("--data", type=Path, required=True, help="the CHASE_DB1 or DRIVE folder")
    options = parser.parse_args()
    try:
        training, test = read_folder(options.data)
    except DataError as error:
        raise SystemExit(str(error)) from error
    run(options, training, test)


if __name__ == "__main__":
    main()
