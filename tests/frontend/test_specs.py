"""Whole files: those that must load, those that must not, and the ways people save them."""

import subprocess
import sys
from pathlib import Path

import pytest

import pdelang

SPECS = Path(__file__).parent / "specs"
ROOT = Path(__file__).parents[2]

REFUSALS = {
    "anisotropic_plane": (pdelang.EquivarianceError, ["rotation", "-2*a^2*dx*dy + 2*b^2*dx*dy", "fix:"]),
    "fixed_direction": (pdelang.EquivarianceError, ["rotation", "-a*d_y", "`A1`"]),
    "indefinite": (pdelang.EquivarianceError, ["not positive definite", "A3 is -1"]),
    "misspelt": (pdelang.SpecError, ["did you mean `dilation`?"]),
    "no_metric_under_scaling": (pdelang.EquivarianceError, ["scaling changes", "T(2)"]),
    "no_vector_field": (pdelang.EquivarianceError, ["rotation changes", "lift to M2"]),
    "paper_alpha": (pdelang.SpecError, ["is 1.3 here"]),
    "position_dependent": (pdelang.EquivarianceError, ["translation along x", "2*dx^2*x"]),
}

CLEAN = """group SE(2)
space M2(orientations = 8)

layer L(channels, alpha = 1.5) {
    param a = uniform(0.5, 1)
    vector c = a*A1 - A3/2
    metric G = a^2*omega1^2 + omega2^2 + omega3^2
    window [3, 5]
    du/dt = convection(c) + erosion(G, alpha)
}
"""

VARIANTS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "no final newline": CLEAN.rstrip(),
    "comments": CLEAN.replace("\n", "  # déjà vu */ ( {\n"),
    "greek": CLEAN.replace("alpha", "α"),
    "keyword as a name": CLEAN.replace("alpha", "time"),
    "double star": CLEAN.replace("^", "**"),
    "trailing commas": CLEAN.replace(")", ",)").replace("]", ",]"),
    "unicode minus": CLEAN.replace("-", "−"),
    "continued lines": CLEAN.replace("+ ", "+\n\n").replace("= ", "=\n").replace(", ", ",\n"),
    "brace on its own line": CLEAN.replace(" {", "\n{"),
}


@pytest.mark.parametrize("path", sorted([*SPECS.glob("accept/*.pde"), *ROOT.glob("specs/*.pde")]), ids=str)
def test_accepted_specs_load_without_warnings(path):
    for layer in pdelang.load(path).layers.values():
        assert "equivariant under" in layer.report()
        assert "warning" not in layer.report()


@pytest.mark.parametrize("path", sorted(SPECS.glob("reject/*.pde")), ids=lambda path: path.stem)
def test_rejected_specs_fail_at_the_marked_line(path):
    kind, phrases = REFUSALS[path.stem]
    with pytest.raises(kind) as caught:
        pdelang.load(path)
    assert path.read_text().splitlines()[caught.value.line - 1].endswith("# fault")
    assert str(caught.value).startswith(f"{path}:{caught.value.line}:{caught.value.column}: error: ")
    for phrase in phrases:
        assert phrase in str(caught.value)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_same_program(variant, tmp_path):
    def meaning(spec):
        program = spec.L.lower(2)
        return program.parameters, [(s.taps, s.weights) for s in program.steps[0].primitive.stencils]

    path = tmp_path / "variant.pde"
    path.write_bytes(VARIANTS[variant].encode())
    expected = meaning(pdelang.loads(CLEAN))
    assert meaning(pdelang.load(path)) == expected
    assert meaning(pdelang.loads(VARIANTS[variant])) == expected


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "wide.pde").write_text(CLEAN, encoding="utf-16")
    for name, cause in [("wide.pde", "not UTF-8"), ("absent.pde", "No such file"), (".", "directory")]:
        with pytest.raises(pdelang.InputError, match=cause):
            pdelang.load(tmp_path / name)


def test_the_origin_is_one_line_without_folders_or_comments(tmp_path):
    path = tmp_path / "a*b\\.pde"
    path.write_text(CLEAN.replace("+ erosion", "+  # */\n erosion"))
    origin = pdelang.load(path).L.lower(1).steps[0].primitive.origin
    assert origin == "a_b_.pde:9: du/dt = convection(c) + erosion(G, alpha)"


def test_builtin_finds_specs_by_name_only():
    assert list(pdelang.builtin("m2").layers) == ["Lift", "CDE", "Project"]
    with pytest.raises(pdelang.InputError, match="did you mean `volume`"):
        pdelang.builtin("volumes")
    with pytest.raises(pdelang.InputError):
        pdelang.builtin("../specs/m2")


def test_checking_imports_neither_torch_nor_scipy():
    code = "import pdelang, sys; pdelang.builtin('m2'); print({'torch', 'scipy'} & set(sys.modules))"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == "set()"
