import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.layers.cases import layer_of


def by_brute_force(u, reduction, factor, dimensions):
    """Each output reduces the samples within half a factor of its centre."""
    for axis in range(-dimensions, 0):
        n = u.shape[axis]
        m = math.ceil(n / factor)
        centres = (n - 1) / 2 + factor * (np.arange(m) - (m - 1) / 2)
        windows = [np.flatnonzero(abs(np.arange(n) - centre) <= factor / 2) for centre in centres]
        u = np.stack([getattr(np, reduction)(u.take(window, axis), axis) for window in windows], axis)
    return u


@pytest.mark.parametrize("reduction", ["max", "min", "mean"])
@pytest.mark.parametrize(("dimensions", "factor"), [(1, 2), (1, 5), (2, 2), (2, 3), (3, 2), (3, 4)])
def test_windows_are_centred_and_pass_nan_on(dimensions, factor, reduction):
    layer = layer_of(f"pool({reduction}, {factor})", f"R{dimensions}", f"T({dimensions})")
    for extents in itertools.product(
        [range(1, 13), range(1, 8), (1, 6, 9)][dimensions - 1], repeat=dimensions
    ):
        u = torch.randn(2, 2, *extents, dtype=torch.float64)
        u[0, 0].view(-1)[u[0, 0].numel() // 3] = math.nan
        expected = torch.tensor(by_brute_force(u.numpy(), reduction, factor, dimensions))
        assert_close(layer(u), expected, equal_nan=True)
        assert_close(layer(u.requires_grad_()), expected, equal_nan=True)


def test_even_sizes_pool_as_torch_does():
    u = torch.randn(2, 2, 8, 6, 10, dtype=torch.float64)
    assert_close(layer_of("pool(max)")(u), torch.nn.functional.max_pool3d(u, (1, 2, 2)))
    assert_close(layer_of("pool(mean)")(u), torch.nn.functional.avg_pool3d(u, (1, 2, 2)))
