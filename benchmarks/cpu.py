"""Times the CPU kernels beside LieTorch, a plain CNN and torch.compile, as tables for the docs."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import families
import price
import stencils
import torch
from timing import markdown

HERE = Path(__file__).parent
FIRST_CALL = """
import time, torch, pdelang
layer, u = pdelang.builtin("m2").CDE(16, 16), torch.randn(2, 16, 8, 64, 64)
start = time.perf_counter()
layer(u).sum().backward()
print(time.perf_counter() - start)
"""


def output(command: list[str], **variables: str) -> str:
    return subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def against_lietorch(python: str | None, quantity: str, unit: str) -> str:
    def measure(interpreter: str, library: str) -> dict[str, float]:
        # For memory, malloc must hand each freed tensor back to the system.
        eager = {"MALLOC_MMAP_THRESHOLD_": "65536"} if quantity == "memory" else {}
        figures: dict[str, float] = json.loads(
            output([interpreter, str(HERE / "networks.py"), library, quantity], **eager)
        )
        return figures

    ours = measure(sys.executable, "pdelang")
    if python is None:
        return markdown(["Work", f"pdelang ({unit})"], ours.items())
    theirs = measure(python, "lietorch")
    rows = [(work, figure, theirs[work], theirs[work] / figure) for work, figure in ours.items()]
    return markdown(["Work", f"pdelang ({unit})", f"LieTorch ({unit})", "Ratio"], rows)


def start_up() -> str:
    rows = []
    for work, arguments in {
        "`import pdelang`": ["-c", "import pdelang"],
        "`import torch`, for comparison": ["-c", "import torch"],
        "`pdelang check specs/m2.pde`": ["-m", "pdelang", "check", str(HERE.parent / "specs" / "m2.pde")],
    }.items():
        start = time.perf_counter()
        output([sys.executable, *arguments])
        rows.append((work, time.perf_counter() - start))
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            seconds = float(output([sys.executable, "-c", FIRST_CALL], PDELANG_CACHE=cache))
            rows.append((f"first CDE forward + backward, {state} cache", seconds))
    return markdown(["Work", "Seconds"], rows)


def kernels(options: argparse.Namespace) -> str:
    u = torch.randn(2, 16, 8, 64, 64)
    cases = itertools.product(options.families, families.PASSES)
    rows = [families.Comparison(name, direction, u, options.peer).row() for name, direction in cases]
    return markdown(families.HEADER, rows)


TABLES: dict[str, Callable[[argparse.Namespace], str]] = {
    "cnn": lambda options: price.against_cnn(options.data),
    "lietorch": lambda options: against_lietorch(options.lietorch, "time", "ms"),
    "memory": lambda options: against_lietorch(options.lietorch, "memory", "MB"),
    "scaling": lambda options: price.scaling(),
    "start-up": lambda options: start_up(),
    "morphological": lambda options: stencils.morphological(),
    "linear": lambda options: stencils.linear(),
    "kernels": kernels,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lietorch", metavar="PYTHON", help="the Python of an environment with LieTorch")
    parser.add_argument("--data", type=Path, help="a CHASE_DB1 or DRIVE folder, to train a network on")
    usual = [table for table in TABLES if table != "memory" or sys.platform == "linux"]
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=usual)
    parser.add_argument("--peer", choices=["compiled", "eager", "none"], default="compiled")
    others = ["mix + batchnorm", "project", "pointwise"]
    parser.add_argument("--families", nargs="*", choices=families.BODIES, default=others)
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, float32")
    for table in options.tables:
        print("", TABLES[table](options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
