"""Trains the vessel network briefly on drawn curves in noise, so that it needs no data."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image, ImageDraw
from vessel_network import Sample
from vessels import options_parser, run

SIZE = 192


def draw_sample(random: np.random.Generator) -> Sample:
    canvas = Image.new("1", (SIZE, SIZE))
    for _ in range(10):
        heading = random.uniform(0, 2 * np.pi) + np.cumsum(random.normal(0, 0.12, 80))
        path = random.uniform(0, SIZE, 2) + 2 * np.cumsum([np.cos(heading), np.sin(heading)], axis=1).T
        ImageDraw.Draw(canvas).line(path.ravel().tolist(), fill=1, width=int(random.integers(2, 5)))
    vessels = np.array(canvas)
    tint = np.array([0.75, 0.45, 0.3])[:, None, None]
    photo = tint * (1 - 0.25 * vessels) + random.normal(0, 0.15, (3, SIZE, SIZE))
    return Sample(torch.tensor(photo.clip(0, 1), dtype=torch.float32), torch.tensor(vessels))


def main() -> None:
    options = options_parser(__doc__, "demo", steps=150).parse_args()
    random = np.random.default_rng(abs(options.seed))
    samples = [draw_sample(random) for _ in range(10)]
    run(options, samples[:8], samples[8:])


if __name__ == "__main__":
    main()
