"""`chebyshev` beside the same convolution on torch's CSR product, on any device."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from scipy import sparse
from timing import both_ways, forward, milliseconds, peak_megabytes
from torch import Tensor, nn

import pdelang
from pdelang.geometry.sphere_grid import SphereSpace

GRAPHS = ("cotan", "hkg(neighbours = 20)")
NSIDES, BATCH, CHANNELS, DEGREE = (32, 128), 8, 32, 3
HEADER = [
    "Nside",
    "Laplacian",
    "Pass",
    "pdelang (ms)",
    "torch CSR (ms)",
    "Ratio",
    "pdelang (MB)",
    "torch CSR (MB)",
]


class _Product(torch.autograd.Function):
    """A step of the recurrence. Torch's own backward pass would transpose the matrix on every call."""

    @staticmethod
    def forward(
        ctx: Any, matrices: tuple[Tensor, Tensor], current: Tensor, previous: Tensor | None
    ) -> Tensor:
        ctx.transposed, ctx.first = matrices[1], previous is None
        return (
            matrices[0] @ current
            if previous is None
            else torch.addmm(previous, matrices[0], current, beta=-1, alpha=2)
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor | None]:
        product = ctx.transposed @ grad.contiguous()
        return (None, product, None) if ctx.first else (None, product.mul_(2), -grad)


class CsrChebyshev(nn.Module):
    """Works on `[pixel, batch, channel]`, the layout that the product wants, and transposes nothing."""

    def __init__(self, layer: pdelang.Layer, device: str) -> None:
        super().__init__()
        space = layer.space
        assert isinstance(space, SphereSpace)
        shifted = 2 / space.bound * space.laplacian - sparse.eye_array(len(space.points))
        self.matrices = tuple(_csr(matrix.tocsr(), device) for matrix in (shifted, shifted.T))
        weight = layer.get_parameter("chebyshev.weight")
        self.weight = nn.Parameter(weight.detach().permute(2, 1, 0).contiguous())

    def forward(self, u: Tensor) -> Tensor:
        previous, current = None, u.flatten(1)
        first, *weights = self.weight.unbind()
        out = u.flatten(0, 1) @ first
        for weight in weights:
            previous, current = current, _Product.apply(self.matrices, current, previous)
            out.addmm_(current.view(-1, u.shape[2]), weight)
        return out.view(*u.shape[:2], -1)


def _csr(matrix: sparse.csr_array, device: str) -> Tensor:
    matrix.sort_indices()
    starts, columns = (torch.tensor(one, dtype=torch.int32) for one in (matrix.indptr, matrix.indices))
    with warnings.catch_warnings(action="ignore"):
        csr = torch.sparse_csr_tensor(starts, columns, torch.tensor(matrix.data).float(), matrix.shape)
    return csr.to(device)


def chebyshev_rows(device: str, nsides: Sequence[int] = NSIDES, seconds: float = 1.0) -> list[list[object]]:
    """Times and peak memory. Both sides are checked to give the same result first."""
    rows = []
    for nside in nsides:
        for graph in GRAPHS:
            layer = pdelang.builtin("sphere").Chebyshev(CHANNELS, CHANNELS, nside, DEGREE, graph).to(device)
            peer, u = CsrChebyshev(layer, device), torch.randn(BATCH, CHANNELS, 12 * nside**2, device=device)
            by_pixel = u.permute(2, 0, 1).contiguous()
            with torch.no_grad():
                torch.testing.assert_close(layer(u), peer(by_pixel).permute(1, 2, 0), rtol=1e-3, atol=1e-4)
            sides = ((layer, u), (peer, by_pixel))
            passes: dict[str, list[Callable[[], object]]] = {
                "forward": [forward(model, x) for model, x in sides],
                "forward + backward": [both_ways(model, model.parameters(), x) for model, x in sides],
            }
            for name, works in passes.items():
                ours, theirs = (milliseconds(work, device, seconds) for work in works)
                peaks = [peak_megabytes(work, device) for work in works]
                rows.append([nside, f"`{graph}`", name, ours, theirs, theirs / ours, *peaks])
    return rows
