"""Times the spaces beyond M2 and the G-CNN steps on the CPU, and prints the tables for the docs."""

from __future__ import annotations

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from unittest import mock

import digit_step
import numpy as np
import torch
from catalogue import SPACES, Setting
from cpu import output
from families import PASSES
from timing import both_ways, forward, markdown, milliseconds
from torch import Tensor, nn

import pdelang
from pdelang import ir

SECONDS = 0.5


def both_passes(model: nn.Module, u: Tensor) -> list[float]:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    works = (forward(model, u), both_ways(model, trained, u))
    return [milliseconds(work, "cpu", SECONDS) for work in works]


def with_every_tap_live(setting: Setting, term: str, window: str = "5") -> tuple[pdelang.Layer, float]:
    """The layer, and its mean number of taps. Under so small a metric no tap is pruned or underflows."""
    layer = setting.layer("metric G = diagonal", f"window {window}", f"du/dt = {term}(G)")
    nn.init.constant_(layer.get_parameter("G"), 1e-3)
    evolve = layer.program.steps[0].primitive
    assert isinstance(evolve, ir.Evolve)
    weights = evolve.stencils[0].weights
    assert isinstance(weights, ir.Radial)
    return layer, float((np.array(weights.poses) >= 0).sum(1).mean())


def digits(options: argparse.Namespace) -> str:
    def measure(python: str, library: str) -> float:
        return float(output([python, digit_step.__file__, library]))

    work, ours = f"digit network, training step of {digit_step.BATCH}", measure(sys.executable, "pdelang")
    if options.lietorch is None:
        return markdown(["Work", "pdelang (ms)"], [(work, ours)])
    theirs = measure(options.lietorch, "lietorch")
    return markdown(["Work", "pdelang (ms)", "LieTorch (ms)", "Ratio"], [(work, ours, theirs, theirs / ours)])


def enhancement(options: argparse.Namespace) -> str:
    """dipy reads a cube at all directions, in float64. `convolve_sf` is the core of its `convolve`."""
    if importlib.util.find_spec("dipy") is None:
        return "M3 diffusion is not compared with dipy, which is not installed."
    from dipy.core.sphere import Sphere
    from dipy.denoise.enhancement_kernel import EnhancementKernel
    from dipy.denoise.shift_twist_convolution import convolve_sf

    setting = SPACES["M3"]._replace(shape=(1, 1, 42, 16, 16, 16))
    u = torch.randn(setting.shape)
    sphere = Sphere(xyz=setting.layer("pool(max)").space.points)
    # dipy saves its table in the temporary folder, and would read it back for any other 42 directions.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(tempfile, "tempdir", folder):
        kernel = EnhancementKernel(1.0, 0.04, 0.4, orientations=sphere, verbose=False)
    _, directions, size, *_ = kernel.get_lookup_table().shape
    volume = np.ascontiguousarray(u[0, 0].movedim(0, -1).double().numpy())
    work = partial(convolve_sf, volume, kernel, num_threads=torch.get_num_threads(), normalize=False)
    theirs = milliseconds(work, "cpu", SECONDS)
    rows = []
    every_direction = f"[13, {size}]"
    for window, dtype in ((str(size), u.dtype), (every_direction, u.dtype), (every_direction, torch.float64)):
        layer, taps = with_every_tap_live(setting, "diffusion", window)
        ours = milliseconds(forward(layer.to(dtype), u.to(dtype)), "cpu", SECONDS)
        name = f"`{list(u.shape)}`, `window {window}`, {str(dtype).removeprefix('torch.')}"
        rows.append((name, taps, ours, directions * size**3, theirs, theirs / ours))
    return markdown(["M3 diffusion", "Taps", "pdelang (ms)", "dipy's taps", "dipy (ms)", "Ratio"], rows)


def per_tap(options: argparse.Namespace) -> str:
    rows = []
    for term in ("dilation", "diffusion"):
        costs = {}
        for name in ("M2", "M3", "ST(2)", "SIM(2)", "shear"):
            setting = SPACES[name]
            (layer, taps), u = with_every_tap_live(setting, term), torch.randn(setting.shape)
            costs[name] = np.array(both_passes(layer, u)) * 1e9 / (taps * u.numel())
            ratios = costs[name] / costs["M2"]
            rows.append((term, name, f"`{list(u.shape)}`", taps, *np.ravel([costs[name], ratios], "F")))
    timings = (title for one in PASSES for title in (f"{one} (ps per tap)", "× M2"))
    return markdown(["Term", "Space", "Input", "Taps", *timings], rows)


def steps(options: argparse.Namespace) -> str:
    same = partial(nn.Conv3d, 16, 16, 5, padding=2, bias=False)
    peers: dict[str, nn.Module] = {
        "convolve(5, 16)": same(),
        "convolve(5)": same(groups=16),
        "pool(max)": nn.MaxPool3d((1, 2, 2)),
        "pool(mean)": nn.AvgPool3d((1, 2, 2)),
        "resample(factor = 2)": nn.Upsample((128, 128), mode="bilinear"),
        "resample(size = [45, 45])": nn.Upsample((45, 45), mode="bilinear"),
        # The stock way to a fixed orientation score is a bank of kernels.
        "cake_lift()": nn.Conv2d(16, 16 * 8, 15, padding=7, groups=16, bias=False).requires_grad_(False),
    }
    rows = []
    for step, peer in peers.items():
        layer, u = SPACES["M2"].layer(step), torch.randn(SPACES["M2"].shape)
        u = u if layer.program.layout.fibres else u[:, :, 0].clone()
        theirs = both_passes(peer, u.flatten(1, 2) if isinstance(peer, nn.Upsample) else u)
        for name, ours, other in zip(PASSES, both_passes(layer, u), theirs, strict=True):
            rows.append((f"`{step}`", name, ours, f"`{type(peer).__name__}`", other, other / ours))
    return markdown(["Step", "Pass", "pdelang (ms)", "Peer", "Peer (ms)", "Speed-up"], rows)


TABLES: dict[str, Callable[[argparse.Namespace], str]] = {
    "digits": digits,
    "dipy": enhancement,
    "taps": per_tap,
    "steps": steps,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lietorch", metavar="PYTHON", help="the Python of an environment with LieTorch")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, float32 unless stated")
    for table in options.tables:
        print("", TABLES[table](options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
