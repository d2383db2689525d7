"""Runs each of the sphere's kernels on awkward sizes, for a sanitizer or another compiler to try.

Usage: python -m tests.sphere.sweep cpu|bindings|pycuda
"""

import sys

import torch

from tests.conftest import backend_named
from tests.sphere.cases import build

TERMS = "metric G = isotropic; window 3; du/dt = diffusion(G) + dilation(G) + erosion(G, 2, log(2))"


def main(name):
    torch.manual_seed(0)
    kernels, interpreter = backend_named(name), backend_named("reference")
    layers = [
        build(f"chebyshev(19, 2); {TERMS}", "points", 5),
        build("pool(max)", "healpix = 4, pixels = p", 5, p=range(76)),
    ]
    for layer in layers:
        for images in (1, 4):
            u = torch.randn(images, 5, layer.program.layout.pixels)
            grad = torch.randn_like(kernels.run(layer, u))
            expected = interpreter.run(layer, u, grad)
            torch.testing.assert_close(kernels.run(layer, u, grad), expected, rtol=1e-3, atol=1e-3)
        for parameter in layer.parameters():
            parameter.data[0] = torch.nan
        u.view(-1)[::7] = torch.nan
        kernels.run(layer, u, grad)
    print(f"swept {len(layers)} layers")


if __name__ == "__main__":
    main(sys.argv[1])
