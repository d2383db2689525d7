"""The kernels of `lift`, `pool` and `resample`. Only the CPU has them: on a GPU torch's own are quick."""

from __future__ import annotations

import numpy as np

from pdelang import ir

RESCALED_ROWS = 4
BANK_GROUP = 6
# Past this many products for each output, torch's convolution is no slower.
MOST_FEATURES = 2048
_CHUNK_ELEMENTS = 1 << 17


def rescaling(step: ir.Pool | ir.Resample) -> ir.Rescale:
    dimensions = step.layout.dimensions
    if isinstance(step, ir.Resample):
        return ir.Rescale("resample", dimensions, "linear")
    return ir.Rescale(f"pool({step.reduction}, {step.factor})", dimensions, step.reduction, step.factor)


def bank(step: ir.Lift) -> ir.Bank:
    _, fibres, *extents = step.basis.shape
    basis, half = step.basis.reshape(-1, fibres, np.prod(extents)), fibres // 2
    reflected = fibres % 2 == 0 and np.allclose(basis[:, half:], basis[:, :half, ::-1], rtol=0, atol=1e-14)
    used = (basis != 0).any(axis=(0, 1))
    used[len(used) // 2] = True
    support = tuple(np.flatnonzero(used | used[::-1]).tolist())
    kernels = half if reflected else fibres
    return ir.Bank("lift", step.in_channels, step.out_channels, kernels, reflected, (*extents,), support)


def bank_taps(step: ir.Bank) -> list[list[int]]:
    """Each tap's sample, z, y and x. The centre is followed by half of the taps, and then their opposites."""
    middle = len(step.support) // 2
    samples = [*step.support[middle:], *step.support[:middle][::-1]]
    extents = (1, 1, *step.extents)[-3:]
    return [[sample, *map(int, np.unravel_index(sample, extents))] for sample in samples]


def bank_features(step: ir.Bank) -> int:
    return step.in_channels * len(step.support)


def bank_chunk(step: ir.Bank) -> int:
    """So many points' features stay in the L2 cache."""
    return min(max(_CHUNK_ELEMENTS // bank_features(step) // 128 * 128, 128), 512)


def has_kernels(step: ir.Bank) -> bool:
    return bank_features(step) <= MOST_FEATURES


def cpu_kernel(step: ir.Primitive) -> ir.Bank | ir.Rescale | None:
    if isinstance(step, ir.Lift):
        kernel = bank(step)
        return kernel if has_kernels(kernel) else None
    return rescaling(step) if isinstance(step, ir.Pool | ir.Resample) else None
