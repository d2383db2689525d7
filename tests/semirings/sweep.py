"""Runs the semirings' products and correlations on awkward sizes and values, for a sanitizer to watch.

Usage: python -m tests.semirings.sweep cpu|bindings|pycuda
"""

import math
import sys

import torch

from tests.conftest import backend_named, deterministic
from tests.semirings.cases import layer_of

CASES = [
    (layer_of("mix(19, true, maxplus)", 530), [(1, 530), (37, 530)]),
    (layer_of("mix(5, semiring = log(2))", 3, "R2"), [(1, 3, 1, 1), (2, 3, 5, 33)]),
    (
        layer_of("convolve(3)", 2, "M2(orientations = 3)", "SE(2)"),
        [(1, 2, 3, 1, 1), (2, 2, 3, 9, 35), (3, 2, 3, 9, 35)],
    ),
    (layer_of("boundary reflect; convolve(3, 3, true, maxplus)", 2, "R2"), [(1, 2, 1, 1), (2, 2, 17, 19)]),
    (layer_of("convolve(3, semiring = log(2))", 2, "R1", "T(1)"), [(1, 2, 1), (3, 2, 2051)]),
]

if __name__ == "__main__":
    backend = backend_named(sys.argv[1])
    for layer, shapes in CASES:
        for u in map(torch.randn, shapes):
            grad = backend.run(layer, u)
            backend.run(layer, u, grad)
            u.view(-1)[::7] = math.nan
            with deterministic():
                backend.run(layer, 100 * u, grad)
    print("swept")
