"""The sphere's kernels under sanitizers, for narrower vectors, and for a real GPU."""

import os
import platform

import pytest

from pdelang.codegen.dialect import Dialect
from pdelang.codegen.render import render_program
from pdelang.runtime.cuda import compiler
from tests.emulator import require
from tests.layers.test_builds import python
from tests.sphere.cases import build
from tests.sphere.sweep import TERMS


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_the_narrowest_vectors():
    environment = {**os.environ, "PDELANG_CPU_FLAGS": "-march=x86-64"}
    assert "swept" in python("-m", "tests.sphere.sweep", "cpu", environment=environment)


def test_cuda_source_compiles_without_spills():
    require(compiler.describe(), "there is no CUDA compiler")
    program = build(f"chebyshev(3); {TERMS}; pool(min)").program
    sources = render_program(program, Dialect("cuda", "float32"))
    assert len(sources) == 5
    for source in sources.values():
        assert not any(
            used.spill_bytes for used in compiler.compile_source(source, "sm_90").resources.values()
        )
