"""Runs every kind of kernel on awkward sizes and values, for a sanitizer to watch.

Usage: python -m tests.layers.sweep cpu|bindings|pycuda
"""

import math
import sys

import torch

from tests.conftest import backend_named, deterministic
from tests.layers.cases import BOUNDARIES, Case, layer_of
from tests.spaces.oracle import COMPILED, EVERY_KIND, MODELS

CASES = [
    *[Case("convection", 2, 8 if boundary == "edge" else None, boundary) for boundary in BOUNDARIES],
    Case("convection", 3, None, "reflect"),
    Case("convection", 1, None, "edge"),
    Case("dilation", 2, 8, "edge"),
    Case("erosion", 2, 12, "zero", 3),
    Case("erosion", 3, None, "periodic", 3),
    Case("erosion", 2, None, "reflect", 31),
    Case("soft", 2, None, "zero", 7),
    Case("soft", 1, None, "reflect", 7),
    Case("heat", 2, 5, "reflect", 3),
    Case("soft", 2, 4, "edge", 3),
]
EXTENTS = {1: [(1,), (2051,)], 2: [(1, 1), (2, 17), (33, 65)], 3: [(1, 1, 1), (17, 3, 65)]}


def main(name):
    torch.manual_seed(0)
    backend = backend_named(name)
    runs = 0
    for case in CASES:
        layer = case.layer(torch.float32)
        for extents in EXTENTS[case.dimensions]:
            u, grad = (torch.randn(case.shape(extents)) for _ in range(2))
            backend.run(layer, u)
            backend.run(layer, u, grad)
            u.view(-1)[::7] = math.nan
            with deterministic():
                backend.run(layer, u, grad)
            runs += 1
        for value in (math.nan, math.inf, -3e38, 1e9, 0):
            layer.p.data.fill_(value)
            backend.run(layer, *torch.randn(2, *case.shape((2, 3, 5))))
    for model in map(MODELS.get, COMPILED):
        layer = model.layer(EVERY_KIND, dtype=torch.float32)
        for extents in ((1, 1, 1), (2, 3, 33)):
            u, grad = (model.field(extents, torch.float32) for _ in range(2))
            backend.run(layer, u, grad)
            u.view(-1)[::7] = math.nan
            with deterministic():
                backend.run(layer, u, grad)
            runs += 1
        for value in (math.nan, -3e38, 1e9):
            for parameter in layer.parameters():
                parameter.data.fill_(value)
            backend.run(layer, *(model.field((1, 2, 3), torch.float32) for _ in range(2)))
    body = "vector c = invariant; metric G = diagonal; window 3; du/dt = convection(c) + dilation(G)"
    layer = layer_of(body, "M2(orientations = 4)", channels=3, dtype=torch.float32)
    for extents, value in zip(EXTENTS[2] * 2, (0.3, -1.7, 2.2, 1e9, math.nan, -3e38), strict=True):
        layer.c.data.fill_(value)
        backend.run(layer, *torch.randn(2, 1, 3, 4, *extents))
        runs += 1
    body = "param a = 1; mix(5); batchnorm(); u = a*tanh(u); mix(9, bias = true); project(max)"
    layer = layer_of(body, "M2(orientations = 3)", channels=3, dtype=torch.float32)
    for height, width in EXTENTS[2]:
        # Equal channels take the slow path of the fused statistics.
        layer.mix.weight.data[0] = torch.tensor([1.0, -1.0, 0.0])
        u = 100 * torch.randn(2, 1, 3, height, width).repeat(1, 3, 1, 1, 1)
        backend.run(layer, u, torch.randn(2, 9, height, width))
        runs += 1
    if name == "cpu":
        layer = layer_of("lift(3, 5); pool(max, 3); resample(factor = 2.5); pool(mean)", dtype=torch.float32)
        for extents in EXTENTS[2]:
            u = torch.randn(2, 2, *extents)
            backend.run(layer, u, backend.run(layer, u))
            runs += 1
    print(f"swept {runs} cases")


if __name__ == "__main__":
    main(sys.argv[1])
