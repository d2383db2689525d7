import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pdelang
from pdelang.analysis.identities import C, holds
from pdelang.expression import Number, call
from pdelang.ir.algebra import A, B

LAYER = "\nlayer L(n, s = own) {\nmix(2, semiring = s)\n}"


def spec_of(add, mul, zero, one, extra=""):
    lines = f"add(a, b) = {add}\nmul(a, b) = {mul}\nzero = {zero}\none = {one}\n{extra}"
    return pdelang.loads(f"group T(1)\nspace point\nsemiring own {{\n{lines}\n}}{LAYER}")


@pytest.mark.parametrize(
    ("definition", "reduction"),
    [
        (("max(a, b)", "min(a, b)", "-inf", "inf"), "max"),
        (("min(b, a)", "b + a", "inf", 0), "min"),
        (("max(a, b)", "a*b", 0, 1, "domain = [0, inf]"), "max"),
        (("(a + b + abs(a - b))/2", "max(a + b - 1, 0)", 0, 1, "domain = [0, 1]"), "max"),
        (("a + b", "2*a*b", 0, 0.5), "sum"),
        (("log(exp(-100*a) + exp(-100*b))/-100", "a + b", "inf", 0), "log"),
        (("sqrt(a^2 + b^2)", "a*b", 0, 1, "domain = [0, inf]"), "other"),
        (("a + b + 1", "a + b + a*b", -1, 0), "other"),
    ],
)
def test_semirings_are_proved_and_recognised(definition, reduction):
    layer = spec_of(*definition).L
    assert "obeys all 10 laws" in layer.report()
    assert layer.lower(3).steps[0].primitive.algebra.reduction == reduction


def test_the_report_tells_tested_laws_from_proved_ones():
    report = spec_of("max(a, b)", "tan(min(atan(a), atan(b)))", 0, 1, "domain = [0, 1]").L.report()
    assert re.search(r"\n +in the semiring own on \[0, 1\], add is associative", report)
    assert re.search(r"only tested at [\d,]+ points: .*mul is associative", report)
    assert not re.search(r"only tested.*add is associative", report)


@pytest.mark.parametrize(
    ("definition", "law"),
    [
        (("a - b", "a*b", 0, 1), "add is commutative"),
        (("(a + b)/2", "a*b", 0, 1), "add is associative"),
        (("a + b", "a*b + 1", 0, 1), "mul is associative"),
        (("max(a, b)", "a*b", 0, 1), "zero is neutral"),
        (("max(a, b)", "a + b", "-inf", 1), "one is neutral"),
        (("a + b", "max(a, b)", 0, "-inf"), "mul distributes"),
        (("max(a, b)", "max(a, b)", "-inf", "-inf"), "zero annihilates"),
        (("a + b", "a*b", 0, 1, "domain = [0, 1]"), r"add stays within \[0, 1\]"),
        (("max(a, b)", "log(a*b)", 0, 1), "mul stays within"),
        # Wrong only far from the numbers that random draws reach.
        (("max(a, b)", "min(a + b, 5000)", "-inf", 0), "mul is associative"),
        # Wrong only at and beyond the definition's own numbers.
        (("max(a, b)", "min(a, b)", 0, 20, "domain = [0, 100]"), "one is neutral"),
        (("max(a, b)", "min(a, b)", "-inf", 1e7), "one is neutral"),
        (("max(a, b)", "a*b", 0, 1, "domain = [0, 1.2]"), "mul stays within"),
        (("a + b", "a + b", 0, 1e-12, "domain = [0, 1e-10]"), "add stays within"),
    ],
)
def test_each_law_can_fail(definition, law):
    with pytest.raises(pdelang.SpecError, match=f"breaks the law that {law}") as caught:
        spec_of(*definition)
    assert caught.value.line == 3


def test_a_sum_without_a_backward_pass_is_refused():
    with pytest.raises(pdelang.SpecError, match="no backward pass"):
        spec_of("tan(max(atan(a), atan(b)))", "a*b", 0, 1, "domain = [0, 1]")


def test_the_counterexample_is_one():
    with pytest.raises(pdelang.SpecError) as caught:
        spec_of("a + b", "max(a, b)", 0, "-inf")
    a, b, c, left, right = map(float, re.findall(r"(?:=|is) (-?[\d.]+)", caught.value.notes[0]))
    assert left == max(a, b + c) != max(a, b) + max(a, c) == right


def test_the_prover_does_not_prove_what_is_false():
    line, positive = (-math.inf, math.inf), (0, math.inf)
    sides = call("mul", A, call("max", B, C)), call("max", call("mul", A, B), call("mul", A, C))
    assert holds(*sides, positive)
    assert not holds(*sides, line)
    capped = call("min", A, Number(1e9))
    assert holds(capped, A, (0, 1e9))
    assert not holds(capped, A, positive)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("semiring maxplus {\nadd(a, b) = a\nmul(a, b) = a\nzero = 0\none = 1\n}", "built in"),
        ("semiring own {\nadd(a, a) = a\n}", r"expected `add\(a, b\)"),
        ("semiring own {\nzero = 0\nzero = 1\n}", "defined twice"),
        ("semiring own {\nmull(a, b) = a\n}", "did you mean `mul`"),
        ("semiring own {\nadd(a, b) = c\nmul(a, b) = a\nzero = 0\none = 1\n}", "unknown name `c`"),
        ("semiring own {\nadd(a, b) = a\nmul(a, b) = a\nzero = 0\none = 2\ndomain = [0, 1]\n}", "must hold"),
        ("layer M(n) {\nmix(2, semiring = log(0))\n}", "mu must be"),
        ("layer M(n) {\nconvolve(3)\n}", "`point` has none"),
        ("layer M(n) {\nwindow 3\ndu/dt = dilation(isotropic(1))\n}", "`point` has none"),
        ("layer M(n) {\nmetric G = diagonal\nmix(2)\n}", "has no metrics"),
        ("layer M(n) {\nu = norm(grad(u, isotropic(1)), isotropic(1))\n}", "`point` has no"),
        ("layer M(n) {\nu = u * x\n}", "unknown name `x`"),
        ("layer M(n) {\nmix(2)\nspace R1\nmix(2)\n}", "on point, which does not fit"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(pdelang.SpecError, match=message):
        pdelang.loads(f"group T(1)\nspace point\n{text}")


def test_checking_the_built_in_spec_needs_no_torch():
    file = Path(__file__).parents[2] / "specs" / "semirings.pde"
    code = f"import sys, pdelang; pdelang.load({str(file)!r}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
