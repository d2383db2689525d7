"""The kernels of flows under a sanitizer, and through the real CUDA compiler."""

import pytest

from pdelang.codegen.dialect import Dialect
from pdelang.codegen.render import render_program
from pdelang.runtime.cuda import compiler
from tests.emulator import asan_environment, require
from tests.flows.layers import layer
from tests.flows.test_kernels import CASES
from tests.layers.test_builds import python

SWEEP = """
import sys, torch
from tests.conftest import backend_named
from tests.flows.layers import layer
from tests.flows.test_kernels import CASES

for case in ("periodic", "M3"):
    space, body, shape = CASES[case]
    for extents in (shape, (shape[0], *[1] * (len(shape) - 2), 16)):
        backend_named(sys.argv[1]).run(layer(space, body), *torch.randn(2, 1, 1, *extents).double())
print("swept")
"""


@pytest.mark.parametrize("target", ["cpu", "bindings"])
def test_no_kernel_leaves_its_buffers(target):
    flags = {"CXX": "g++", "PDELANG_CPU_FLAGS": "-march=native -O1 -fsanitize=address"}
    assert "swept" in python("-c", SWEEP, target, environment={**asan_environment(), **flags})


@pytest.mark.parametrize("case", ["tv", "volume", "M3", "gauge"])
def test_no_kernel_spills(case):
    require(compiler.describe(), "there is no CUDA compiler")
    (source,) = render_program(layer(*CASES[case][:2]).program, Dialect("cuda", "float32")).values()
    resources = compiler.compile_source(source, "sm_90").resources
    assert resources and not {name: used for name, used in resources.items() if used.spill_bytes}
