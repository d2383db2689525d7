"""The kernel of exp(−(−Δ)^ν) on Rⁿ, as a sum of Gaussians.

It is the heat kernel at a random time S, whose Laplace transform is exp(−λ^ν). Kanter's formula writes S
with a uniform and an exponential variable. A fine grid over those two gives the distribution of log S, and
the Gauss rule of that distribution compresses it to a few dozen positive weights.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.typing import NDArray

# The share of the kernel's peak that the narrowest and the widest Gaussians may each leave out.
_NEGLECTED = 1e-9
_FEWEST_TERMS, _MOST_TERMS = 16, 48


@functools.lru_cache(maxsize=64)
def gaussians(nu: float, dimensions: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Weights w that sum to 1, and times log s: the kernel over its peak is Σ w exp(−ρ²/4s)."""
    times, weights = _log_times(nu, dimensions)
    order = np.argsort(times)
    times, weights = times[order], weights[order] / weights.sum()
    below = np.cumsum(weights)
    kept = (below > _NEGLECTED) & (below - weights < 1 - _NEGLECTED) & (weights > 0)
    times, weights = times[kept], weights[kept]
    middle, span = (times[0] + times[-1]) / 2, times[-1] - times[0]
    terms = min(max(math.ceil(2 * span), _FEWEST_TERMS), _MOST_TERMS)
    nodes, shares = _gauss_rule(times - middle, weights, terms)
    return shares, nodes + middle


def log_width(nu: float, dimensions: int) -> float:
    """The logarithm of the distance at which the kernel falls as low as Poisson's does at distance 1."""
    weights, times = gaussians(nu, dimensions)
    candidates = np.linspace(times[0] - 4, times[-1] + 4, 512)
    values = np.exp(-np.exp(np.minimum(candidates[:, None] - times, 50)) / 4) @ weights
    return float(candidates[np.argmax(values < 2 ** (-(dimensions + 1) / 2))]) / 2


def _log_times(nu: float, dimensions: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Samples of log S, weighted by their probability and by the peak S^(−n/2) of their Gaussian."""
    # The tails come from the ends of the uniform angle, so its grid is logistic.
    logits = np.linspace(-24, 48, 600)
    angle, rest = np.pi / (1 + np.exp(-logits)), np.pi / (1 + np.exp(logits))
    sines = [
        np.log(np.sin(np.minimum(share * angle, (1 - share) * np.pi + share * rest)))
        for share in (nu, 1 - nu, 1)
    ]
    by_angle = (nu * sines[0] + (1 - nu) * sines[1] - sines[2]) / nu
    angle_weights = np.log(angle * rest) - dimensions / 2 * by_angle

    # That peak turns the exponential variable into a gamma variable, sampled here about its mode.
    power = (1 - nu) / nu
    shape = 1 + power * dimensions / 2
    spread = 7 / math.sqrt(shape)
    gammas = np.linspace(-spread - 22 / shape, min(spread, 4), 160)
    gamma_weights = shape * (gammas - np.expm1(gammas))
    times = by_angle[:, None] - power * (gammas + math.log(shape))
    weights = angle_weights[:, None] + gamma_weights
    return times.ravel(), np.exp(weights - weights.max()).ravel()


def _gauss_rule(
    points: NDArray[np.float64], weights: NDArray[np.float64], terms: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Nodes and weights with the same first 2 · terms moments, by the Lanczos recurrence."""
    previous, current = np.zeros_like(points), np.sqrt(weights / weights.sum())
    diagonal, beside = [], [0.0]
    for _ in range(terms):
        diagonal.append(current @ (points * current))
        following = (points - diagonal[-1]) * current - beside[-1] * previous
        beside.append(float(np.linalg.norm(following)))
        if beside[-1] == 0:
            break
        previous, current = current, following / beside[-1]
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return nodes.astype(np.float64), vectors[0] ** 2
