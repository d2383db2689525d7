"""Installs the wheel and the git URL outside the checkout, and trains the demo with each C++ compiler.

Each PYTHON must have torch already: give one for every pair of Python and torch to try. pdelang goes into
temporary environments that see those packages, and the interpreters stay as they are. What is installed is
the last commit.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# Older pips refuse an extra on a local git URL.
DEMO_NEEDS = ("pillow", "tqdm")
VERSIONS = "import platform, torch; print(platform.python_version(), torch.__version__)"
PACKAGES = "import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])"
LEXER = "import pygments.lexers as all; assert all.get_lexer_for_filename('a.pde').name == 'pdelang'"


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def installed(python, source, folder):
    """A new environment's interpreter."""
    run(folder, python, "-m", "venv", "--without-pip", "venv")
    (site,) = folder.glob("venv/lib/python*/site-packages")
    (site / "torch.pth").write_text(run(folder, python, "-c", PACKAGES))
    own = folder / "venv/bin/python"
    run(folder, own, "-m", "pip", "install", "--no-compile", source, *DEMO_NEEDS)
    return own


def dice_of_demo(python, compiler, clone, folder):
    cache, options = folder / f"cache of {compiler}", ["--steps=60", "--device=cpu", f"--out={compiler}"]
    printed = run(
        folder, python, clone / "examples/demo.py", *options, CXX=compiler, PDELANG_CACHE=str(cache)
    )
    dice = float(re.search(r"test Dice (\S+)", printed)[1])
    if not list(cache.glob("*/*.so")) or not dice > 0.5:
        raise RuntimeError(f"{compiler} built no kernel, or the network did not learn:\n{printed}")
    return dice


def rows(python, sources, compilers, clone):
    for kind, source in sources.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            own = installed(python, source, folder)
            run(folder, own.with_name("pdelang"), "check", clone / "specs/m2.pde")
            run(folder, own, "-c", LEXER)
            versions = run(folder, own, "-c", VERSIONS).split()
            for compiler in compilers:
                yield *versions, kind, compiler, f"{dice_of_demo(own, compiler, clone, folder):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON", type=lambda path: Path(path).absolute())
    parser.add_argument("--compilers", nargs="+", default=["g++", "clang++"])
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as name:
        clone = Path(name, "clone")
        run(name, "git", "clone", CHECKOUT, clone)
        run(name, sys.executable, "-m", "pip", "wheel", "--no-deps", clone)
        (wheel,) = Path(name).glob("*.whl")
        sources = {"wheel": wheel.as_uri(), "git URL": f"git+{clone.as_uri()}"}
        print("| Python | torch | Source | Compiler | Dice |\n| --- | --- | --- | --- | --- |")
        for python in options.pythons:
            try:
                for row in rows(python, sources, options.compilers, clone):
                    print("|", " | ".join(row), "|", flush=True)
            except (RuntimeError, OSError) as error:
                print(error, file=sys.stderr)
                failures += 1
    return failures


if __name__ == "__main__":
    sys.exit(main())
