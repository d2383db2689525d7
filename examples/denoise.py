"""Removes white noise from an image by total variation flow on its orientation score.

The flow stops by itself, where Stein's unbiased estimate of the error is least.
"""

from __future__ import annotations

import argparse
import io
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from devices import add_device_option, chosen_device
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize
from tqdm import tqdm

import pdelang

# The flow runs on the image over its noise level, so one compiled kernel serves every level.
LEG, EPS, MAX_LEGS = 0.005, 0.005, 60
PROBE = 0.01
# Orthonormal, so the noise stays white. The two colour differences are smooth, and can flow for longer.
OPPONENT = normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)


class Extras(NamedTuple):
    """What the result keeps of the file: the value of white, the transparency and the colour profile."""

    white: int
    alpha: Image.Image | None
    profile: bytes | None


def read_image(path: Path) -> tuple[Tensor, Extras]:
    """`[channel, height, width]` in [0, 1]."""
    try:
        file = Image.open(path)
        # A camera's MPO file is a JPEG with previews after it.
        if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":
            raise SystemExit(f"{path} holds several frames. Give one at a time.")
        deep = file.mode.startswith(("I", "F"))
        # Pillow would silently keep only the high byte.
        if not deep and any(re.search(r";16[BLN]|, 65535\)", str(tile[3])) for tile in file.tile):
            raise SystemExit(
                f"{path} has several channels of 16 bits. Save it with 8, or each channel as grey."
            )
        image = ImageOps.exif_transpose(file)
        pixels = np.array(image if deep else image.convert("RGBA").convert("RGB"), dtype=np.float32)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SystemExit(f"Cannot read {path}: {error}") from None
    if image.mode == "F" or not 0 <= pixels.min() <= pixels.max() <= 65535:
        raise SystemExit(f"{path} must hold whole numbers from 0 to 65535. Save it with 8 or 16 bits.")
    channels = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)
    if min(channels.shape[1:]) < 8:
        raise SystemExit(f"{path} is too small: it needs 8 pixels each way.")
    channels = channels[:1] if (channels == channels[0]).all() else channels
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data and not deep else None
    profile = image.info.get("icc_profile") or b""
    # Bytes 16 to 20 of a profile name the colours that it is for.
    fits = profile[16:20] == (b"GRAY" if len(channels) == 1 else b"RGB ")
    extras = Extras(65535 if deep else 255, alpha, profile if fits else None)
    return channels / extras.white, extras


def encoded(image: Tensor, extras: Extras, output: Path) -> bytes:
    """The file's content. A format that cannot hold the image fails here, before any file is opened."""
    pixels = (image.clamp(0, 1) * extras.white).round().permute(1, 2, 0).squeeze(2).numpy()
    picture, content = Image.fromarray(pixels.astype(np.min_scalar_type(extras.white))), io.BytesIO()
    if extras.alpha is not None and extras.alpha.getextrema() != (255, 255):
        picture.putalpha(extras.alpha)
    try:
        kind = Image.registered_extensions()[output.suffix.lower()]
        picture.save(content, kind, icc_profile=extras.profile)
    except (OSError, ValueError, KeyError):
        raise SystemExit(f"Cannot write {output}: that format does not take this image. Use .png.") from None
    return content.getvalue()


def noise_level(image: Tensor) -> float:
    """The median size of the finest diagonal detail, which few edges reach."""
    detail = (image.diff(n=2, dim=-1).diff(n=2, dim=-2) / 6).abs()
    # A blank border or a burnt-out sky has no noise, and says nothing of the rest.
    blank = max_pool2d(detail, 5, 1, 2).amax(0, keepdim=True) == 0
    detail = detail[:, max_pool2d(blank.float(), 11, 1, 5)[0] == 0]
    return float(detail.median()) / 0.6745 if detail.numel() else 0.0


@torch.no_grad()
def denoise(image: Tensor, sigma: float) -> tuple[Tensor, list[float]]:
    """The result, and each channel's stopping time."""
    spec = pdelang.builtin("denoise")
    lift, advance = spec.Score(1), spec.Advance(1, LEG, EPS)
    basis = (OPPONENT if len(image) == 3 else torch.eye(len(image))).to(image)
    probe = torch.randn(image.shape[1:], generator=torch.Generator().manual_seed(0)).sign().to(image)
    results, times = [], []
    with tqdm(total=len(image) * MAX_LEGS, desc="denoising", unit="leg") as bar:
        for channel in torch.tensordot(basis, image, 1):
            noisy = (channel - channel.mean()) / sigma
            # How far the result follows a small change of the input shows how much noise it has kept.
            score = lift(torch.stack([noisy, noisy + PROBE * probe])[:, None])
            best, least, legs = noisy, 1.0, 0
            while legs < MAX_LEGS:
                score = advance(score)
                result, moved = score.sum(2)[:, 0]
                risk = float(((result - noisy) ** 2 + 2 * probe * (moved - result) / PROBE).mean()) - 1
                if risk >= least:
                    break
                best, least, legs = result, risk, legs + 1
                bar.update()
            bar.update(MAX_LEGS - legs)
            results.append(best * sigma + channel.mean())
            times.append(legs * LEG * sigma)
    return torch.tensordot(basis.T, torch.stack(results), 1), times


def psnr(image: Tensor, clean: Tensor) -> float:
    return float(-10 * (image - clean).square().mean().log10())


def comparison(panels: dict[str, Tensor]) -> Figure:
    height, width = next(iter(panels.values())).shape[1:]
    figure = Figure(figsize=(4 * len(panels), min(4 * height / width, 12) + 0.4), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(image.clamp(0, 1).permute(1, 2, 0).squeeze(2).numpy(), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="default: IMAGE_denoised.png, in this folder")
    parser.add_argument(
        "--sigma", type=float, help="the noise's deviation, where white is 1; default: estimated"
    )
    parser.add_argument(
        "--add-noise", type=float, metavar="SIGMA", help="add noise first, and measure the result"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the outputs if they exist")
    add_device_option(parser)
    options = parser.parse_args()
    for name, value in (("--sigma", options.sigma), ("--add-noise", options.add_noise)):
        if value is not None and not 1e-5 <= value <= 1:
            raise SystemExit(f"{name} is a share of white, from 1e-5 to 1, not {value}.")
    output: Path = options.output or Path(f"{options.image.stem}_denoised.png")
    figure = output.parent / f"{output.stem}_comparison.png"
    if options.image.resolve() in (output.resolve(), figure.resolve()):
        raise SystemExit("The output would overwrite the input. Choose another with -o.")
    if not output.parent.is_dir() or output.suffix.lower() not in Image.registered_extensions():
        raise SystemExit(f"Cannot write {output}: it needs a folder that exists, and an image's extension.")
    for file in (output, figure):
        if file.exists() and not options.overwrite:
            raise SystemExit(f"{file} exists. Choose another name with -o, or pass --overwrite.")

    clean, extras = read_image(options.image)
    # Tried now, so that a wrong format costs no waiting.
    encoded(clean, extras, output)
    noisy = clean + (options.add_noise or 0) * torch.randn(
        clean.shape, generator=torch.Generator().manual_seed(1)
    )
    sigma = options.sigma or noise_level(noisy)
    if sigma < 1e-5:
        raise SystemExit("This image shows no noise. Give its level with --sigma.")
    result, times = denoise(noisy.to(chosen_device(options)), sigma)
    result = result.cpu()
    print(f"noise {sigma:.3g}, stopped at t = {', '.join(f'{time:.3g}' for time in times)}")
    panels = {"noisy": noisy, "denoised": result, "removed": 0.5 + (noisy - result) / (6 * sigma)}
    if options.add_noise:
        panels["original"] = clean
        print(f"PSNR {psnr(noisy, clean):.2f} dB before, {psnr(result, clean):.2f} dB after")
    try:
        output.write_bytes(encoded(result, extras, output))
        comparison(panels).savefig(figure, dpi=math.ceil(min(max(clean.shape[2] / 4, 100), 300)))
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot write {output}: {error}") from None
    print(f"wrote {output} and {figure}")


if __name__ == "__main__":
    main()
