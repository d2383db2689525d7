import subprocess
import sys
from pathlib import Path

import pytest

from pdelang.cli import main
from pdelang.runtime.cuda import compiler
from tests.emulator import require

M2 = str(Path(__file__).parents[1] / "specs" / "m2.pde")


def test_check_reports_each_layer_without_importing_torch():
    program = f"import sys, pdelang.cli; print(pdelang.cli.main(['check', {M2!r}]), 'torch' in sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert all(word in output for word in ("Lift", "CDE", "Project", "dilation", "SE(2)"))
    assert output.endswith("0 False\n")


def test_check_goes_on_after_a_refused_file(tmp_path, capsys):
    bad = tmp_path / "bad.pde"
    bad.write_text("group SE(2)\nspace R2\nlayer L(n) {\n    u = x*u\n}\n")
    assert main(["check", str(bad), str(tmp_path / "missing.pde"), M2]) == 1
    printed = capsys.readouterr()
    assert "bad.pde:4:" in printed.err and "missing.pde" in printed.err and "m2.pde: ok" in printed.out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "__global__ void __launch_bounds__"),
        (["--target", "cpu", "--dtype", "float64"], "typedef double real"),
        (["--target", "ir", "--layer", "CDE", "--set", "size=3"], "27 taps, Semiring(kind='maxplus'"),
    ],
)
def test_show(options, expected, capsys):
    assert main(["show", M2, *options]) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layer", "CED"], "It has Lift, CDE, Project"),
        (["--set", "sise=3"], "size"),
        (["--set", "size=4"], "odd"),
    ],
)
def test_a_bad_option_is_named(options, message, capsys):
    assert main(["show", M2, *options]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("target", "suffixes"), [("cuda", {".cu", ".cubin"}), ("cpu", {".cpp", ".so"})])
def test_compile_writes_source_and_binary(target, suffixes, tmp_path, capsys):
    require(target == "cpu" or compiler.describe(), "there is no CUDA compiler")
    assert main(["compile", M2, "-o", str(tmp_path / "new"), "--target", target, "--layer", "Project"]) == 0
    files = list((tmp_path / "new").iterdir())
    assert {file.suffix for file in files} == suffixes
    assert sum(file.read_bytes().startswith(b"\x7fELF") for file in files) == 1
    assert ("registers" in capsys.readouterr().out) == (target == "cuda")


def test_doctor_names_what_is_missing(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = subprocess.run(
        [sys.executable, "-m", "pdelang", "doctor"], capture_output=True, text=True, check=True
    )
    assert "Install g++" in done.stdout and "CUDA compiler" in done.stdout and "cache" in done.stdout
