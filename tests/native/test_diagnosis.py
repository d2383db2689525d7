"""All of a file's errors, the limit on time, and the lexer."""

import re
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from pygments import token

import pdelang
from pdelang.analysis import limits
from pdelang.cli import main
from pdelang.grammar.highlighting import PdeLexer

ROOT = Path(__file__).parents[2]

# Only the marked lines are at fault. The others are right, or wrong only through a marked one.
FAULTY = """\
group SE(2)
space M2(orientations = 8)
const k = 1/0  # fault

layer A(n) {
    Window 5  # fault
    metric G = diagonl  # fault
    metric H = diagonal
    vector c = d_x  # fault
    param b
    du/dt = dilation(H) + convection(b*A1)
    u = u × 2  # fault
    mix(2.5)  # fault
    u = 2*u
}
layer B(n) { u = x*u }  # fault
layer C(n, m = k) { mix(m) }
layer D(n) {
    project(maks)  # fault
    lift(2)
}
layer E(n, n) { mix(2) }  # fault
layer F(n) {  # fault
    mix(2)
layer G(n) {
    let v = u +* 2  # fault
    param idle  # fault
    u = u + v
    u = sine(u)  # fault
    mix(2)
}
group SE(4)  # fault
layer H(n) { lift(2) }
group T(2)
space R2
layer I(n) { u = y*u }  # fault
"""


def errors_of(text, tmp_path, capsys):
    (tmp_path / "faulty.pde").write_text(text, encoding="utf-8")
    assert main(["check", str(tmp_path / "faulty.pde")]) == 1
    return capsys.readouterr().err


def test_check_reports_every_fault_and_nothing_that_follows_from_one(tmp_path, capsys):
    printed = errors_of(FAULTY, tmp_path, capsys)
    found = [(int(line), shown) for line, shown in re.findall(r"faulty.pde:(\d+):.*\n *(.*)", printed)]
    assert found == [(n, line.strip()) for n, line in enumerate(FAULTY.splitlines(), 1) if "# fault" in line]


def test_check_stops_after_twenty_errors(tmp_path, capsys):
    printed = errors_of("".join(f"const k{i} = 1/0\n" for i in range(30)), tmp_path, capsys)
    assert printed.count("error:") == 20 and "stopped at 20" in printed


def test_a_slow_proof_is_stopped_in_any_thread(monkeypatch):
    fields = "".join(
        f"vector v{i} = (a + b + {i})^12*(cos(theta)*d_x + sin(theta)*d_y)\ndu/dt = convection(v{i})\n"
        for i in range(300)
    )
    text = f"group SE(2)\nspace M2\nlayer Slow(n) {{\nparam a\nparam b\n{fields}}}"
    pdelang.builds.templates(text, "<string>")
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.3)
    start = time.process_time()
    with ThreadPoolExecutor(1) as pool:
        for load in (pdelang.loads, lambda text: pool.submit(pdelang.loads, text).result()):
            with pytest.raises(
                pdelang.SpecError, match=r"`Slow` takes longer than the limit of 0\.3 seconds"
            ):
                load(text)
    assert time.process_time() - start < 3


def test_pygments_is_told_of_the_lexer():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert EntryPoint("pde", project["entry-points"]["pygments.lexers"]["pde"], "").load() is PdeLexer


def test_the_lexer_takes_every_spec():
    for file in [*ROOT.glob("specs/*.pde"), *ROOT.glob("tests/**/*.pde")]:
        assert token.Error not in dict(PdeLexer().get_tokens(file.read_text(encoding="utf-8"))), file


def test_a_keyword_is_one_only_where_a_statement_starts():
    text = "layer L(n,\n time) { time time # time\n du/dt = α −\n time*f(u, 1e-3) }"
    tokens = list(PdeLexer().get_tokens(text))
    assert [kind for kind, word in tokens if word == "time"] == [token.Name, token.Keyword, *[token.Name] * 2]
    assert {(token.Keyword, "du/dt"), (token.Number, "1e-3"), (token.Operator, "−")} <= set(tokens)
