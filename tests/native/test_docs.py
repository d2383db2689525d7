"""Each page's `pde` blocks load, and its `python` blocks run in order.

A `pde` block whose first line is a comment with a file's name is saved under it, and the page's `pdelang`
commands that name such a file are run too.
"""

import re
import shlex
from pathlib import Path

import pytest
import torch
from matplotlib import pyplot

import pdelang
from pdelang.cli import main
from pdelang.runtime.cuda import compiler
from tests.emulator import require

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(pde|python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        # Blank lines keep a traceback's line numbers those of the page.
        placed = "\n" * text.count("\n", 0, block.start(2)) + code
        if language == "pde":
            pdelang.Spec(placed, page.name)
            if file := re.match(r"# (\w+\.pde)\n", code):
                Path(file[1]).write_text(code, encoding="utf-8")
        elif language == "sh":
            for words in (shlex.split(line, comments=True) for line in re.findall("^pdelang .*", code, re.M)):
                assert not any(Path(word).is_file() for word in words) or main(words[1:]) == 0
        elif torch.cuda.is_available() or 'device="cuda' not in code:
            require("compile_source" not in code or compiler.describe(), "there is no CUDA compiler")
            exec(compile(placed, page, "exec"), names)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text(encoding="utf-8"))
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", prose)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_guide_quotes_the_source_as_it_is():
    blocks = re.findall(
        r"(?s)```\w+\n(.*?)```", (ROOT / "docs/reading-kernels.md").read_text(encoding="utf-8")
    )
    source = pdelang.loads(blocks[0]).Drift(2).source("cuda")
    assert " ".join(blocks[-1].split()) in " ".join(source.split())
