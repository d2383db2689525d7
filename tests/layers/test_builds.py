"""The kernels under other compilers' settings: sanitizers, other processors, and real GPU architectures."""

import os
import platform
import subprocess
import sys

import pytest

import pdelang
from pdelang.codegen.dialect import Dialect
from pdelang.codegen.render import render_program
from pdelang.runtime.cuda import compiler
from tests.emulator import asan_environment, require
from tests.layers.cases import CASES, layer_of
from tests.layers.test_steps import POINTWISE
from tests.spaces.oracle import COMPILED, EVERY_KIND, MODELS


def python(*arguments, environment):
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("target", ["cpu", "bindings"])
@pytest.mark.parametrize("family", ["layers", "semirings", "flows", "sphere"])
def test_no_kernel_leaves_its_buffers(family, target):
    # Checks made by calls are the same, and compile in half the time.
    sanitized = "-march=native -O1 -fsanitize=address --param asan-instrumentation-with-call-threshold=0"
    flags = {"CXX": "g++", "PDELANG_CPU_FLAGS": sanitized}
    assert "swept" in python("-m", f"tests.{family}.sweep", target, environment=asan_environment() | flags)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("processor", ["x86-64", "x86-64-v3"])
def test_narrower_vectors(processor):
    chosen = (
        "cpu and ((reference_values and float32) or (follow and R1 and float32) "
        "or test_pointwise or project or stock)"
    )
    environment = {**os.environ, "PDELANG_CPU_FLAGS": f"-march={processor}"}
    files = ["tests/layers/test_terms.py", "tests/layers/test_steps.py"]
    assert " passed" in python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen, environment=environment
    )


def programs():
    m2 = pdelang.builtin("m2")
    yield pytest.param(lambda: m2.CDE.lower(16, 16), id="CDE")
    yield pytest.param(lambda: m2.Project.lower(16), id="Project")
    yield pytest.param(lambda: layer_of("mix(32)", channels=32).program, id="mix-32")
    yield pytest.param(lambda: layer_of("mix(3)", channels=1).program, id="mix-3")
    for expression in POINTWISE:
        yield pytest.param(lambda e=expression: layer_of(f"param a; u = {e}").program, id=expression)
    for case in CASES:
        yield pytest.param(lambda case=case: case.layer().program, id=str(case))
    for name in COMPILED:
        yield pytest.param(lambda name=name: MODELS[name].layer(EVERY_KIND).program, id=name)
    yield pytest.param(lambda: pdelang.builtin("m3").Enhance.lower(4), id="m3-Enhance")
    yield pytest.param(lambda: pdelang.builtin("scale").CDE.lower(4, 4), id="scale-CDE")


@pytest.mark.parametrize("program", list(programs()))
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_no_kernel_spills(program, precision):
    require(compiler.describe(), "there is no CUDA compiler")
    for source in render_program(program(), Dialect("cuda", precision)).values():
        for arch in ("sm_80", "sm_90"):
            resources = compiler.compile_source(source, arch).resources
            assert resources and not {name: used for name, used in resources.items() if used.spill_bytes}, (
                arch
            )


def test_a_later_process_compiles_nothing(tmp_path):
    program = (
        "import pdelang, torch; pdelang.builtin('m2').CDE(2, 2)"
        "(torch.randn({0}, 2, 8, {0}, 9, requires_grad=True)).sum().backward()"
    )
    environment = {**os.environ, "PDELANG_CACHE": str(tmp_path)}

    def entries(size):
        python("-c", program.format(size), environment=environment)
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}

    first = entries(2)
    assert sum(file.suffix == ".so" for file in first) == 2
    assert entries(5) == first
