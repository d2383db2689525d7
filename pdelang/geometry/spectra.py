"""Functions of a Laplacian, as Chebyshev series of X = 2 · laplacian / bound − 1."""

from __future__ import annotations

import math

import numpy as np

from pdelang.errors import InputError
from pdelang.geometry.meshes import Reals

# The most by which a diffusion misses its factor exp(−t λ^ν) at any eigenvalue λ.
TOLERANCE = 1e-5
MAX_DEGREE = 1 << 15
# For ν < 1 the tolerance holds at 0 and from here up. The sphere's first eigenvalue is 2.
_GAP = 1.5


def powers(nu: float, bound: float, intervals: int) -> Reals:
    """λ^ν where X is cos(π j / intervals), from the bound down to 0.

    No polynomial follows λ^ν into 0, so below the gap it is bent into an entire function.
    """
    from scipy.special import gammainc

    eigenvalues = bound * np.sin(np.linspace(math.pi / 2, 0, intervals + 1)) ** 2
    if nu == 1:
        return np.asarray(eigenvalues)
    return np.asarray(eigenvalues**nu * gammainc(1 - nu, eigenvalues * -math.log(TOLERANCE) / _GAP))


def series(values: Reals) -> Reals:
    """The coefficients of the polynomial through values at the nodes of `powers`, along the last axis."""
    coefficients = np.fft.hfft(values)[..., : values.shape[-1]] / (values.shape[-1] - 1)
    coefficients[..., [0, -1]] /= 2
    return np.asarray(coefficients)


def degree(nu: float, bound: float, times: Reals) -> int:
    """The least degree that keeps exp(−t λ^ν) within the tolerance, for each t of `times`."""
    # With fewer nodes than this, a narrow peak at 0 could pass between them.
    narrowest = min(float(times.max()), 1e30) * (1 if nu == 1 else -math.log(TOLERANCE)) + (nu < 1)
    intervals = 1 << max(5, math.ceil(math.log2(math.sqrt(bound * narrowest) + 1)))
    while intervals <= 4 * MAX_DEGREE:
        sizes = np.abs(series(np.exp(-times[:, None] * powers(nu, bound, intervals))))
        needed = int((np.cumsum(sizes[:, ::-1], axis=1) > TOLERANCE / 4).sum(axis=1).max()) - 1
        if needed <= min(intervals // 2, MAX_DEGREE):
            return max(needed, 1)
        intervals *= 2
    raise InputError(
        f"This diffusion needs a polynomial of degree above the limit of {MAX_DEGREE:,}, as the Laplacian's "
        f"eigenvalues reach {bound:.3g}. Use a shorter time, a larger weight, or coarser or more even pixels."
    )


def inverse_series(bound: float, tolerance: float) -> Reals:
    """The coefficients of 1 / (1 − λ), for a bound below 1."""
    root = math.sqrt(1 - bound)
    ratio = (1 - root) / (1 + root)
    coefficients = 2 / root * ratio ** np.arange(math.ceil(math.log(tolerance, ratio)) + 1)
    coefficients[0] /= 2
    return np.asarray(coefficients)
