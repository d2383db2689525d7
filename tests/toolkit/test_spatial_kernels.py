"""The CPU kernels of lift, pool and resample, against torch's own operations."""

import math

import pytest
import torch
from torch.testing import assert_close

from tests.conftest import backend_named
from tests.layers.cases import layer_of

SIZES = {
    1: [(1,), (2,), (37,), (1030,)],
    2: [(1, 1), (2, 3), (9, 16), (33, 70), (20, 131)],
    3: [(1, 1, 1), (4, 5, 6), (7, 4, 35)],
}


def agree(layer, u, dtype):
    with torch.no_grad(), backend_named("reference").active():
        grad = torch.randn_like(layer(u))
    expected, found = (backend_named(name).run(layer, u, grad) for name in ("reference", "cpu"))
    for one, other in zip(found, expected, strict=True):
        scale = other.nan_to_num(0, 0, 0).abs().max().clamp(min=1).item() if other.numel() else 1
        assert_close(one, other, rtol=0, atol=scale * (1e-5 if dtype == torch.float32 else 1e-12))


@pytest.mark.parametrize(
    ("step", "dimensions", "dtype"),
    [
        ("pool(max)", 2, torch.float32),
        ("pool(min, 3)", 3, torch.float64),
        ("pool(max, 20)", 1, torch.float32),
        ("pool(mean)", 2, torch.float32),
        ("pool(mean, 5)", 3, torch.float32),
    ],
)
def test_pool(step, dimensions, dtype):
    layer = layer_of(step, f"R{dimensions}", f"T({dimensions})", dtype=dtype)
    for size in SIZES[dimensions]:
        u = torch.randn(3, 2, *size, dtype=dtype)
        # Rounding makes ties, of which the first wins.
        for values in (u, u.round(), u[:0]):
            agree(layer, values, dtype)
        u.view(-1)[::11] = math.nan
        expected, found = (backend_named(name).run(layer, u) for name in ("reference", "cpu"))
        assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("dimensions", "dtype"), [(1, torch.float64), (2, torch.float32), (3, torch.float32)]
)
def test_resample(dimensions, dtype):
    for new in SIZES[dimensions]:
        layer = layer_of(f"resample({list(new)})", f"R{dimensions}", f"T({dimensions})", dtype=dtype)
        for old in SIZES[dimensions]:
            agree(layer, torch.randn(2, 2, *old, dtype=dtype), dtype)


@pytest.mark.parametrize(
    ("step", "space", "group", "dtype"),
    [
        ("lift(5)", "M2(orientations = 8)", "SE(2)", torch.float32),
        ("boundary reflect; lift(3, 5)", "M2(orientations = 5)", "SE(2)", torch.float64),
        ("lift(1, 1)", "M2(orientations = 2)", "SE(2)", torch.float32),
        ("lift(2, 3)", "M3(orientations = 12)", "SE(3)", torch.float32),
        ("lift(2, 3)", "principal(scales = 2, orientations = 4)", "SIM(2)", torch.float32),
    ],
)
def test_lift(step, space, group, dtype):
    layer = layer_of(step, space, group, channels=3, dtype=dtype)
    for size in SIZES[3 if group == "SE(3)" else 2]:
        agree(layer, torch.randn(2, 3, *size, dtype=dtype), dtype)
    agree(layer, torch.randn(0, 3, *size, dtype=dtype), dtype)


@pytest.mark.parametrize("orientations", [8, 5])
def test_lift_correlates_with_every_sampled_kernel(orientations):
    layer = layer_of("boundary zero; lift(5)", f"M2(orientations = {orientations})", channels=3)
    u = torch.randn(1, 3, 11, 19, dtype=torch.float64)
    expected = torch.conv2d(u, layer.lift.kernels().flatten(0, 1), padding=3)
    assert_close(layer(u).flatten(1, 2), expected, rtol=0, atol=1e-12)
