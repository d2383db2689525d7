"""The fixed, invertible orientation score, by cake wavelets in the Fourier domain."""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor, nn

from pdelang import ir
from pdelang.nn.margins import cropped, padded
from pdelang.runtime.reference.precision import float64_device

# The transform is periodic, so other boundaries are laid around the image, this many pixels deep.
_MARGIN = 16
# The radial window is e^-q times the Taylor polynomial of e^q. It falls fastest at this share of Nyquist.
_TAYLOR_ORDER, _INFLECTION = 8, 0.9


class CakeLift(nn.Module):
    def __init__(self, primitive: ir.CakeLift) -> None:
        super().__init__()
        self.primitive = primitive

    def forward(self, u: Tensor) -> Tensor:
        orientations, boundary = self.primitive.orientations, self.primitive.boundary
        if u.shape[0] == 0:
            # The FFT refuses an empty batch.
            return u[:, :, None].repeat(1, 1, orientations, 1, 1)
        margins = [0 if boundary == "periodic" else _MARGIN] * 2
        u = padded(u, margins, boundary)
        height, width = u.shape[-2:]
        build = _cached_wavelets if _may_cache(u) else _wavelets
        spectra = torch.fft.rfft2(u)[:, :, None] * build(orientations, height, width, u.dtype, u.device)
        score = cropped(torch.fft.irfft2(spectra, (height, width)), margins)
        return score.repeat(1, 1, orientations // score.shape[2], 1, 1)

    def extra_repr(self) -> str:
        return f"orientations={self.primitive.orientations}"


def _may_cache(u: Tensor) -> bool:
    """A traced or captured graph must own its tensors, and must not leave stand-ins in the cache."""
    if torch.compiler.is_compiling() or type(u) is not Tensor or torch._C._are_functorch_transforms_active():
        return False
    return not (u.is_cuda and torch.cuda.is_current_stream_capturing())


@functools.lru_cache(maxsize=8)
def _cached_wavelets(
    orientations: int, height: int, width: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    # A tensor made in inference mode could not be saved for a later backward pass.
    with torch.inference_mode(False):
        return _wavelets(orientations, height, width, dtype, device)


def _wavelets(orientations: int, height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`[orientation, height, width // 2 + 1]`. Opposite orientations are equal, and are given once."""
    host = float64_device(device)
    along_y, along_x = _frequencies(height, host), _frequencies(width, host)[:, : width // 2 + 1]
    y, x = along_y[:, None, :, None], along_x[None, :, None, :]
    angle = torch.atan2(y, x)
    slices = (_slices(angle, orientations) + _slices(angle + math.pi, orientations)).mean((1, 2)) / 2
    if orientations % 2 == 0:
        slices = slices[: orientations // 2]

    squared_radius = (y**2 + x**2)[0, 0]
    q = squared_radius * (2 * _TAYLOR_ORDER + 1) / (2 * _INFLECTION**2)
    window = torch.exp(-q) * sum(q**k / math.factorial(k) for k in range(_TAYLOR_ORDER + 1))
    window = torch.where(squared_radius > 0, window, 0)
    # The mean and the highest frequencies are shared equally, so that the wavelets sum to 1.
    return (window * slices + (1 - window) / orientations).to(dtype).to(device)


def _frequencies(extent: int, device: torch.device) -> Tensor:
    """The FFT's frequencies in Nyquist units, twice: the Nyquist frequency is 1, and then its alias −1."""
    ratio = 2 * torch.arange(extent, dtype=torch.float64, device=device) / extent
    return torch.stack([torch.where(ratio <= 1, ratio, ratio - 2), torch.where(ratio < 1, ratio, ratio - 2)])


def _slices(angle: Tensor, orientations: int) -> Tensor:
    """Cubic B-splines around the circle, on a new first axis. A line's spectrum lies across the line."""
    centres = torch.arange(orientations, dtype=angle.dtype, device=angle.device).view(-1, *[1] * angle.dim())
    steps = (angle - math.pi / 2) * (orientations / (2 * math.pi)) - centres
    distance = ((steps + orientations / 2) % orientations - orientations / 2).abs()
    spline = (2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3
    # Below four orientations a spline is wider than the circle, so its usual divisor of 6 would not do.
    return spline / spline.sum(0)
