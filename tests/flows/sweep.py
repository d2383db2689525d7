"""Runs the kernels of flows on awkward sizes, for a sanitizer to watch.

Usage: python -m tests.flows.sweep cpu|bindings|pycuda
"""

import sys

import torch

from tests.conftest import backend_named
from tests.flows.layers import layer
from tests.flows.test_kernels import CASES

if __name__ == "__main__":
    for case in ("periodic", "M3"):
        space, body, shape = CASES[case]
        for extents in (shape, (shape[0], *[1] * (len(shape) - 2), 16)):
            backend_named(sys.argv[1]).run(layer(space, body), *torch.randn(2, 1, 1, *extents).double())
    print("swept")
