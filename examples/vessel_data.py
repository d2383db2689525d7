"""Reads a CHASE_DB1 or a DRIVE folder, and draws the result."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from vessel_network import PATCH, Sample

CHASE_TRAINING_IMAGES = 20


class DataError(Exception):
    """The folder is not a usable data set."""


def read_folder(folder: Path) -> tuple[list[Sample], list[Sample]]:
    """The training and the test images."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder.")
    if (folder / "training" / "images").is_dir():
        return _read_drive(folder / "training"), _read_drive(folder / "test")
    photos = sorted(folder.glob("Image_??[LR].*"))
    if len(photos) <= CHASE_TRAINING_IMAGES:
        raise DataError(
            f"{folder} is neither CHASE_DB1 (Image_01L.jpg and 27 more; found {len(photos)}) "
            "nor DRIVE (training/images, training/1st_manual, and the same under test)."
        )
    pairs = [_read_pair(photo, folder, f"{photo.stem}_1stHO.*") for photo in photos]
    halved = [torch.nn.functional.avg_pool2d(pair[:, :, 4:996], 2) for pair in pairs]
    samples = [_sample(pair, photo) for pair, photo in zip(halved, photos, strict=True)]
    return samples[:CHASE_TRAINING_IMAGES], samples[CHASE_TRAINING_IMAGES:]


def save_picture(file: Path, sample: Sample, found: Tensor) -> None:
    """The photo, the truth, and the result: white is right, red is missed, and blue is spurious."""
    truth = sample.vessels
    panels = [sample.photo, truth.expand(3, -1, -1), torch.stack([truth, truth & found, found])]
    pixels = (torch.cat(panels, 2) * 255).round().byte()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file)


def _read_drive(part: Path) -> list[Sample]:
    photos = sorted((part / "images").glob("[0-9]*"))
    if not photos:
        raise DataError(f"{part / 'images'} holds no images.")
    labels = part / "1st_manual"
    return [_sample(_read_pair(photo, labels, f"{photo.stem.split('_')[0]}_*"), photo) for photo in photos]


def _read_pair(photo: Path, labels: Path, pattern: str) -> Tensor:
    """Red, green, blue and the vessels, from 0 to 1."""
    label = min(labels.glob(pattern), default=None)
    if label is None:
        raise DataError(f"{photo} has no label {labels / pattern}.")
    colours, vessels = _read(photo, "RGB"), _read(label, "L")
    if colours.shape[1:] != vessels.shape[1:]:
        raise DataError(f"{label} is {list(vessels.shape[1:])}, but its photo is {list(colours.shape[1:])}.")
    if not vessels.any():
        raise DataError(f"{label} marks no vessel.")
    # Labels are saved as 0 and 255, or as 0 and 1.
    return torch.cat([colours, vessels / vessels.max()])


def _read(file: Path, mode: str) -> Tensor:
    try:
        with Image.open(file) as image:
            return torch.from_numpy(np.atleast_3d(np.array(image.convert(mode)))).permute(2, 0, 1) / 255
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error}") from error


def _sample(pair: Tensor, photo: Path) -> Sample:
    if min(pair.shape[1:]) < PATCH:
        raise DataError(f"{photo} is too small for patches of {PATCH} pixels.")
    return Sample(pair[:3].contiguous(), pair[3] >= 0.5)
