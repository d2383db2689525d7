"""Where float64 work is done."""

from __future__ import annotations

import torch

DEVICES_WITH_FLOAT64 = ("cuda", "meta")


def float64_device(device: torch.device) -> torch.device:
    """The device itself if it is sure to have float64, and otherwise the CPU. Apple's GPUs have none."""
    return device if device.type in DEVICES_WITH_FLOAT64 else torch.device("cpu")
