"""Denoising quality in dB: flows on M2 beside Chambolle's total variation, Perona–Malik and BM3D.

Each method is tuned on each image, against the truth. BM3D is left out unless `bm3d` is installed.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from skimage import color, data, restoration
from timing import markdown
from torch import Tensor, nn

import pdelang

SIGMA, ORIENTATIONS = 0.2, 16
TRAINING_IMAGES = ("astronaut", "coffee", "chelsea", "coins", "rocket", "text", "grass", "cell")
# A row's flow, its metrics, and its time between two looks at the error, for noise of deviation SIGMA.
FLOWS = {
    "mean curvature": ("mcf(G, 0.0003)", ["1, 1, 10", "1, 1, 20"], 0.125),
    "TV": ("tv(G, 0.001)", ["1, 1, 10", "1, 1, 20", "1, 2, 20"], 0.001),
    "TV, sub-Riemannian": ("tv(G, 0.001)", ["1, inf, 20"], 0.004),
    "TV, coherence": ("tv(G, 0.001, coherence = 0.2)", ["1, 1, 20"], 0.001),
    "TV, gauge frame": ("tv(G, 0.001, frame = gauge(2, 0.05))", ["1, 1.4, 20", "1, 2, 20"], 0.002),
}


def clean_images() -> Tensor:
    retina = data.retina()[300:556, 300:556, 1].astype(float)
    retina = (retina - retina.min()) / np.ptp(retina)
    images = data.camera()[64:320, 128:384] / 255, retina, data.brick()[:256, :256] / 255
    return torch.tensor(np.stack(images)).float()[:, None]


def psnr(images: Tensor, clean: Tensor) -> Tensor:
    return -10 * (images - clean).square().mean((1, 2, 3)).log10()


def best_along(results: Iterator[Tensor], clean: Tensor) -> Tensor:
    """Each image's highest score, followed until all have passed it."""
    best = torch.zeros(len(clean))
    for result in results:
        if not (psnr(result, clean) > best).any():
            break
        best = best.maximum(psnr(result, clean))
    return best


def legs(flow: nn.Module, u: Tensor) -> Iterator[Tensor]:
    for _ in range(400):
        u = flow(u)
        yield u.sum(2) if u.dim() == 5 else u


def fitted_legs(term: str, metric: str, leg: float, score: Tensor) -> Iterator[Tensor]:
    """Ever longer flows from the start, so that each has the frame of the initial condition."""
    for count in range(1, 16):
        yield flow_layer(term, metric, leg * 1.25**count)(score).sum(2)


def flow_layer(term: str, metric: str, duration: float) -> nn.Module:
    head = f"group SE(2)\nspace M2({ORIENTATIONS})\ntime {duration}\n"
    body = f"layer Flow(channels) {{\nmetric G = diagonal({metric})\ndu/dt = {term}\n}}"
    return pdelang.loads(head + body).Flow(1)


def each(function: Callable[[np.ndarray], np.ndarray], noisy: Tensor) -> Tensor:
    return torch.tensor(np.stack([function(image[0].numpy()) for image in noisy])).float()[:, None]


@torch.no_grad()
def scores(clean: Tensor, blur: float) -> dict[str, Tensor]:
    """`blur` is the width of the Gaussian that correlates the noise."""
    noise = SIGMA * np.random.default_rng(0).standard_normal(clean.shape)
    noisy = clean + torch.tensor(gaussian_filter(noise, (0, 0, blur, blur))).float()
    level, spec = float((noisy - clean).std()), pdelang.builtin("denoise")
    weights = level * 1.1 ** np.arange(-8, 20)
    chambolle = (each(lambda x, w=w: restoration.denoise_tv_chambolle(x, w), noisy) for w in weights)  # type: ignore[misc]
    perona = [
        best_along(legs(spec.PeronaMalik(1, 0.2, k * SIGMA), noisy), clean) for k in 0.6 ** np.arange(8)
    ]
    found = {
        "noisy": psnr(noisy, clean),
        "Chambolle": torch.stack([psnr(result, clean) for result in chambolle]).amax(0),
        "Perona–Malik": torch.stack(perona).amax(0),
    }
    # Scaled to the same noise level, both kinds of noise suit the same eps and legs.
    gain = SIGMA / level
    score = spec.Score(1, ORIENTATIONS)(gain * noisy)
    for name, (term, metrics, leg) in FLOWS.items():
        runs = (
            fitted_legs(term, metric, 10 * leg, score)
            if "gauge" in term
            else legs(flow_layer(term, metric, leg), score)
            for metric in metrics
        )
        found[name] = torch.stack([best_along(run, gain * clean) for run in runs]).amax(0) + 20 * math.log10(
            gain
        )
    if importlib.util.find_spec("bm3d"):
        import bm3d

        # bm3d still calls it by the name that NumPy has dropped.
        vars(np).setdefault("trapz", np.trapezoid)

        impulse = np.zeros(clean.shape[2:])
        impulse[128, 128] = SIGMA
        spectrum = abs(np.fft.fft2(gaussian_filter(impulse, blur))) ** 2 * impulse.size
        found["BM3D"] = psnr(each(lambda x: bm3d.bm3d(x, spectrum if blur else SIGMA), noisy), clean)
    return found


def train(flow: nn.Module, steps: int) -> None:
    images = [getattr(data, name)().astype(np.float32) / 255 for name in TRAINING_IMAGES]
    greys = [torch.tensor(color.rgb2gray(image) if image.ndim == 3 else image) for image in images]
    optimiser = torch.optim.Adam(flow.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        corners = ([int(torch.randint(extent - 48, ())) for extent in grey.shape] for grey in greys)
        clean = torch.stack([g[y : y + 48, x : x + 48] for g, (y, x) in zip(greys, corners, strict=True)])[
            :, None
        ]
        optimiser.zero_grad()
        (flow(clean + SIGMA * torch.randn_like(clean)) - clean).square().mean().backward()
        optimiser.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["table", "train"])
    parser.add_argument("--steps", type=int, default=100, help="of training; default: %(default)s")
    options, clean = parser.parse_args(), clean_images()
    names = ["camera", "retina", "brick", "mean"]

    def cells(values: Tensor) -> list[str]:
        return [f"{value:.2f}" for value in (*values, values.mean())]

    if options.part == "table":
        white, correlated = scores(clean, 0), scores(clean, 1)
        header = ["", *(f"{kind}: {name}" for kind in ("white", "correlated") for name in names)]
        print(markdown(header, [[name, *cells(white[name]), *cells(correlated[name])] for name in white]))
        return
    torch.manual_seed(0)
    noisy = clean + torch.tensor(SIGMA * np.random.default_rng(0).standard_normal(clean.shape)).float()
    flow = pdelang.builtin("denoise").TrainedFlow(1)
    before = psnr(flow(noisy).detach(), clean)
    train(flow, options.steps)
    print(
        markdown(
            ["", *names],
            [["initial", *cells(before)], ["trained", *cells(psnr(flow(noisy).detach(), clean))]],
        )
    )
    print(", ".join(f"{name} × {parameter.exp().item():.2f}" for name, parameter in flow.named_parameters()))


if __name__ == "__main__":
    main()
