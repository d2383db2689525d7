"""A term that the next one computes inside its own CUDA tile."""

import dataclasses
import math

import pytest
import torch
from torch.testing import assert_close

from pdelang.codegen.dialect import Dialect
from pdelang.codegen.plans import plan_evolve
from pdelang.codegen.render import render
from pdelang.codegen.tiling import TileShape
from tests.conftest import backend_named
from tests.layers.cases import layer_of
from tests.layers.test_terms import close

CASES = {
    "edge": ("dilation(G)", "M2(orientations = 8)", "SE(2)", (8, 41, 35), torch.float32),
    "zero": ("erosion(G)", "R2", "T(2)", (135, 70), torch.float32),
    "periodic": ("diffusion(G)", "M2(orientations = 12)", "SE(2)", (12, 35, 19), torch.float64),
    "reflect": ("erosion(G, semiring = log(2))", "R2", "T(2)", (135, 37), torch.float64),
}


def fused_layer(boundary):
    term, space, group, _, dtype = CASES[boundary]
    body = f"vector c = invariant; metric G = diagonal; window 5; boundary {boundary}; steps 2"
    return layer_of(f"{body}; du/dt = convection(c) + {term}", space, group, channels=3, dtype=dtype)


@pytest.mark.parametrize("boundary", CASES)
@pytest.mark.parametrize("target", ["bindings"])
def test_an_inlined_shift_follows_the_interpreter(boundary, target, interpreter):
    layer, kernels, (*_, shape, dtype) = fused_layer(boundary), backend_named(target), CASES[boundary]
    # Twelve orientations take two tiles, whose margins are too wide to pay.
    tile = TileShape(inlined_percent=400)
    kernels = kernels._replace(choice=dataclasses.replace(kernels.choice, tile=tile))
    source = render(
        layer.program.steps[0].primitive, Dialect("cuda", str(dtype).removeprefix("torch."), tile)
    )
    assert "stage_shifted" in source and "convection_1_forward" not in source
    tolerance = 1e-11 if dtype == torch.float64 else 1e-3
    for size in (shape, (*shape[:-2], 1, 2)):
        velocities = torch.tensor([[2.7, -1.1, 0.9], [-0.4, 0.2, -2.1], [-150.5, 301.3, 0.3]])
        layer.c.data[:] = velocities[:, : layer.c.shape[1]]
        u, grad = torch.randn(2, 1, 3, *size, dtype=dtype)
        found = kernels.run(layer, u, grad)
        close(found, interpreter.run(layer, u, grad), tolerance)
        assert torch.equal(kernels.run(layer, u), found[0])
        # At rest a shift reads one sample, and must not bring in its neighbours' NaN.
        layer.c.data[1] = 0
        u.view(-1)[::997] = math.nan
        assert_close(kernels.run(layer, u), interpreter.run(layer, u), rtol=0, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize(
    ("terms", "window", "inlined"),
    [
        ("convection(c) + dilation(G) + erosion(G)", 5, {0}),
        ("dilation(G) + convection(c) + convection(c) + diffusion(G)", 5, {2}),
        ("dilation(G) + erosion(G) + convection(c)", 5, set()),
        ("convection(c) + dilation(G)", 9, set()),
    ],
)
def test_only_a_shift_into_a_tile_with_a_narrow_margin_is_inlined(terms, window, inlined):
    layer = layer_of(f"vector c = invariant; metric G = diagonal; window {window}; du/dt = {terms}")
    evolve = layer.program.steps[0].primitive
    assert plan_evolve(evolve, Dialect("cuda", "float32")).fusion.inlined == inlined
    assert not plan_evolve(evolve, Dialect("cpu", "float32")).fusion.inlined
