"""The kernels of flows through the real CUDA compiler."""

import pytest

from pdelang.codegen.dialect import Dialect
from pdelang.codegen.render import render_program
from pdelang.runtime.cuda import compiler
from tests.emulator import require
from tests.flows.layers import layer
from tests.flows.test_kernels import CASES


@pytest.mark.parametrize("case", ["tv", "volume", "M3", "gauge"])
def test_no_kernel_spills(case):
    require(compiler.describe(), "there is no CUDA compiler")
    (source,) = render_program(layer(*CASES[case][:2]).program, Dialect("cuda", "float32")).values()
    resources = compiler.compile_source(source, "sm_90").resources
    assert resources and not {name: used for name, used in resources.items() if used.spill_bytes}
