"""Enhances fields of fibre orientations on M3: a noisy synthetic crossing, and a small diffusion MRI scan.

Each flow is tuned on the crossing, where the truth is known. The best then runs on the scan.
"""

from __future__ import annotations

import argparse
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from devices import add_device_option, chosen_device
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull
from torch import Tensor
from tqdm import tqdm

import pdelang

EXTENTS, RADIUS, NOISE = (12, 20, 20), 4.0, 0.2
# The two bundles' directions, 70° apart.
BUNDLES = torch.tensor([[math.cos(angle), math.sin(angle), 0] for angle in map(math.radians, (10, 80))])
# How long each flow runs between two looks at its error.
LEGS = {"Diffusion": 0.05, "TotalVariation": 0.01, "MeanCurvature": 0.1}
LATERAL, STIFFNESS = (1, 2, 4, math.inf), (10.0, 30.0, 100.0)
PEAK_DEGREES = 20


class Tuned(NamedTuple):
    error: float
    flow: str
    duration: float
    lateral: float
    stiffness: float
    field: Tensor


def crossing(points: Tensor) -> tuple[Tensor, Tensor]:
    """Two round bundles with soft edges, `[direction, z, y, x]`, and the voxels that lie in both."""
    axes = [torch.arange(extent) - (extent - 1) / 2 for extent in EXTENTS]
    positions = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], dim=-1)
    distances = torch.linalg.cross(positions[None], BUNDLES[:, None, None, None]).norm(dim=-1)
    densities = torch.sigmoid(3 * (RADIUS - distances))
    lobes = torch.exp(12 * ((points @ BUNDLES.T) ** 2 - 1))
    return torch.tensordot(lobes, densities, 1), (densities > 0.9).all(0)


def both_peaks(field: Tensor, points: Tensor, voxels: Tensor) -> float:
    """The share of these voxels whose two highest peaks lie along the two bundles."""
    profiles, alignment = field[:, voxels].T, points @ points.T
    spacing = float(alignment.masked_fill(alignment > 0.999, 0).amax(1).min().acos())
    around = profiles[:, None].masked_fill(alignment < math.cos(1.3 * spacing), -math.inf).amax(2)
    # Of two opposite directions, one counts.
    ignored = (profiles < around) | ((points @ points.T).argmin(1) < torch.arange(len(points)))
    peaks = points[profiles.masked_fill(ignored, -math.inf).topk(2).indices]
    found = (peaks @ BUNDLES.T).abs().amax(1) > math.cos(math.radians(PEAK_DEGREES))
    return float(found.all(1).float().mean())


def tune(flow: str, noisy: Tensor, clean: Tensor, metrics: list[tuple[float, float]]) -> Tuned:
    """The metric and the time with the least relative L² error."""
    spec, best = pdelang.builtin("fibres"), Tuned(math.inf, flow, 0, 0, 0, noisy)
    for lateral, stiffness in tqdm(metrics, desc=flow, leave=False):
        advance = getattr(spec, flow)(1, LEGS[flow], lateral, stiffness, len(clean))
        field, previous = noisy, math.inf
        for leg in range(1, 400):
            field = advance(field[None, None])[0, 0]
            error = float((field - clean).norm() / clean.norm())
            if error >= previous:
                break
            previous = error
            if error < best.error:
                best = Tuned(error, flow, leg * LEGS[flow], lateral, stiffness, field)
    return best


def scan(points: Tensor) -> Tensor:
    """Fibre orientations in dipy's `small_64D`, by constrained spherical deconvolution."""
    try:
        from dipy.core.gradients import gradient_table
        from dipy.core.sphere import Sphere
        from dipy.data import get_fnames
        from dipy.io.gradients import read_bvals_bvecs
        from dipy.io.image import load_nifti_data
        from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel, auto_response_ssst
    except ImportError:
        raise SystemExit("The scan needs dipy: `pip install dipy`, or pass --no-scan.") from None
    volume, *gradients = get_fnames(name="small_64D")
    strengths, directions = read_bvals_bvecs(*gradients)
    table, signal = gradient_table(strengths, bvecs=directions), load_nifti_data(volume)
    response, _ = auto_response_ssst(table, signal, roi_radii=4, fa_thr=0.7)
    fit = ConstrainedSphericalDeconvModel(table, response).fit(signal)
    field = torch.tensor(fit.odf(Sphere(xyz=points.numpy()))).permute(3, 2, 1, 0).float().clamp(min=0)
    return field / field.amax(0).quantile(0.7)


def draw(axes: Axes, title: str, field: Tensor, points: Tensor) -> None:
    """The central 10 × 10 voxels of the middle slice, each as a surface coloured by direction."""
    triangles = ConvexHull(points).simplices
    heights = points[triangles, 2].mean(1).numpy()
    triangles = triangles[np.argsort(heights)][np.sort(heights) > -0.3]
    top, left = ((extent - 10) // 2 for extent in field.shape[2:])
    radii = field[:, field.shape[1] // 2, top : top + 10, left : left + 10].clamp(0, 1.2).flatten(1).T
    centres = torch.cartesian_prod(torch.arange(10.0), torch.arange(10.0)).flip(1)
    corners = (centres[:, None] + 0.5 * radii[..., None] * points[:, :2])[:, triangles].flatten(0, 1)
    colours = points[triangles].mean(1).abs().repeat(len(centres), 1).numpy()
    axes.add_collection(PolyCollection(list(corners.numpy()), facecolors=colours, antialiaseds=False))
    axes.set(title=title, xlim=(-0.6, 9.6), ylim=(-0.6, 9.6), aspect="equal")
    axes.set_axis_off()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("fibres.png"), help="default: %(default)s")
    parser.add_argument("--orientations", type=int, choices=[42, 162], default=162)
    parser.add_argument("--quick", action="store_true", help="try one metric, and not twelve")
    parser.add_argument("--no-scan", action="store_true", help="leave out the scan, which needs dipy")
    add_device_option(parser)
    options = parser.parse_args()
    if not options.output.parent.is_dir() or options.output.suffix not in (".png", ".pdf", ".svg"):
        raise SystemExit(
            f"Cannot write {options.output}: it needs a folder that exists, and .png, .pdf or .svg."
        )
    device, spec = chosen_device(options), pdelang.builtin("fibres")
    points = torch.tensor(spec.Diffusion(1, orientations=options.orientations).space.points).float()
    measured = None if options.no_scan else scan(points)

    clean, shared = crossing(points)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    # A fibre has no sign, so opposite directions hold the same value.
    noisy = clean + NOISE * (noise + noise[(points @ points.T).argmin(1)]) / math.sqrt(2)
    metrics = [(2.0, 30.0)] if options.quick else list(itertools.product(LATERAL, STIFFNESS))
    tuned = [tune(flow, noisy.to(device), clean.to(device), metrics) for flow in LEGS]
    print(f"noisy: error {(noisy - clean).norm() / clean.norm():.3f}, both peaks in", end=" ")
    print(f"{both_peaks(noisy, points, shared):.0%} of {int(shared.sum())} voxels")
    for one in tuned:
        share = both_peaks(one.field.cpu(), points, shared)
        print(
            f"{one.flow}: error {one.error:.3f}, both peaks in {share:.0%}, "
            f"at t = {one.duration:.2f} with lateral {one.lateral:g} and stiffness {one.stiffness:g}"
        )

    linear, best = tuned[0], min(tuned[1:], key=lambda one: one.error)
    panels = {"noisy crossing": noisy, linear.flow: linear.field, best.flow: best.field}
    if measured is not None:
        panels["small_64D"] = measured
        for one in (linear, best):
            # The scan's bundles are thinner than the crossing's, and its noise is lower.
            flow = getattr(spec, one.flow)(1, one.duration / 4, one.lateral, one.stiffness, len(points))
            panels[f"small_64D, {one.flow}"] = flow(measured[None, None].to(device))[0, 0]
    figure = Figure(figsize=(15, 5.2 * len(panels) / 3), layout="constrained")
    for index, (title, field) in enumerate(panels.items(), 1):
        draw(figure.add_subplot(len(panels) // 3, 3, index), title, field.cpu(), points)
    figure.savefig(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
