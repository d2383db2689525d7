"""The examples' --device option, and their processes under torchrun."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterator

import torch
from torch import distributed


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )


def chosen_device(options: argparse.Namespace) -> torch.device:
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("--device cuda needs a GPU, and torch finds none. Try `pdelang doctor`.")
    return torch.device(options.device)


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Joins torchrun's other processes, if there are any, and gives this one's device."""
    if "LOCAL_RANK" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
            raise SystemExit(f"Each process needs a GPU, and there are {torch.cuda.device_count()}.")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
