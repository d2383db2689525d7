import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

import pdelang
from tests.layers.cases import layer_of


@pytest.mark.parametrize(
    ("before", "after"), [((9,), (4,)), ((7, 10), (14, 5)), ((1, 301), (3, 700)), ((4, 5, 6), (7, 5, 1))]
)
def test_it_matches_scipys_zoom(before, after):
    n = len(before)
    layer = layer_of(f"resample(size = {list(after)})", f"R{n}", f"T({n})")
    u = torch.randn(2, 2, *before)
    zoom = (1, 1, *np.divide(after, before))
    expected = scipy.ndimage.zoom(u.numpy(), zoom, order=1, mode="nearest", grid_mode=True)
    assert_close(layer(u), torch.tensor(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("body", "size", "shape"),
    [
        ("resample(factor = 2)", None, (14, 20)),
        ("resample(factor = 0.5)", None, (4, 5)),
        ("resample(factor = 1/32)", None, (1, 1)),
        ("resample(factor = 2)", (13, 19), (13, 19)),
        ("resample()", torch.Size([3, 4]), (3, 4)),
        ("resample()", [np.int64(3), 4], (3, 4)),
        ("pool(max); resample()", 6, (6, 6)),
        ("resample(); pool(max)", 6, (3, 3)),
    ],
)
def test_the_size_comes_from_the_step_or_the_call(body, size, shape):
    assert layer_of(body)(torch.randn(1, 2, 8, 7, 10), size=size).shape == (1, 2, 8, *shape)


def test_a_calls_size_leaves_an_earlier_resample_alone():
    u = torch.randn(1, 2, 8, 7, 10)
    out = layer_of("resample(size = [1, 1]); resample(factor = 2)")(u, size=(7, 10))
    assert_close(out, u[..., 3:4, 4:6].mean(-1, keepdim=True).expand_as(u))


@pytest.mark.parametrize(
    "size", [(4,), (4, 4, 4), (0, 4), (4, -1), (4.0, 4), (True, 4), "44", 2.5, (4, 2**40)]
)
def test_a_malformed_size_is_refused(size):
    with pytest.raises(pdelang.InputError, match=r"expected a size of 2 whole number.* got "):
        layer_of("resample()")(torch.randn(1, 2, 8, 4, 4), size=size)


def test_a_missing_or_needless_size_is_refused():
    u = torch.randn(1, 2, 8, 4, 4)
    with pytest.raises(pdelang.InputError, match="got no size"):
        layer_of("resample()")(u)
    with pytest.raises(pdelang.InputError, match=r"Case has no resample step.*got \(2, 2\)"):
        layer_of("pool(max)")(u, size=(2, 2))
