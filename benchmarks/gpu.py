"""Tests, sanitizes and times the CUDA kernels, and writes the tables for the docs."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import families
import torch
from timing import markdown

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("tests", "sanitizers", "families", "layers")
TILE_HEADER = ["Tile", "dilation (ms)", "with winners", "unpruned", "diffusion"]


class Outcome(NamedTuple):
    name: str
    passed: bool
    output: str


class Session:
    """Runs each job in its own process, and remembers the ones that fail."""

    def __init__(self, folder: Path, dry: bool) -> None:
        self.folder, self.dry = folder, dry
        self.failed: list[str] = []

    def run(self, name: str, command: Sequence[str], limit: int, **variables: str) -> Outcome:
        start = time.perf_counter()
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, **variables, "PYTHONPATH": path}
        try:
            done = subprocess.run(
                command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=limit
            )
            outcome, log = Outcome(name, done.returncode == 0, done.stdout), done.stdout + done.stderr
        except (OSError, subprocess.TimeoutExpired) as error:
            outcome, log = Outcome(name, False, str(error)), str(error)
        with (self.folder / "gpu.log").open("a", encoding="utf-8") as file:
            file.write(f"===== {name}\n{log}\n")
        print(
            f"{name}: {'done' if outcome.passed else 'FAILED'} in {time.perf_counter() - start:.0f} s",
            flush=True,
        )
        return outcome

    def checks(self, parts: Sequence[str]) -> str:
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
        jobs: dict[str, list[str]] = {}
        if "tests" in parts:
            chosen = (
                ["-k", "test_reference_values and m2_dilation"] if self.dry else ["-n", str(os.cpu_count())]
            )
            jobs["tests"] = [*pytest, "-m", "cuda", *chosen]
        if "sanitizers" in parts and self.dry:
            jobs["AddressSanitizer"] = [*pytest, "-k", "test_no_kernel_leaves_its_buffers and cuda"]
        elif "sanitizers" in parts:
            for tool, loader in (("memcheck", "pycuda"), ("racecheck", "bindings")):
                # cuda.bindings probes the driver for functions that it may lack, which is no fault.
                quiet = ["--report-api-errors", "no"] if tool == "memcheck" else []
                sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *quiet]
                jobs[tool] = [*sanitizer, sys.executable, "-m", "tests.layers.sweep", loader]

        def check(name: str) -> Outcome:
            # Without torch's pool, memcheck sees where each tensor ends.
            unpooled = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if name == "memcheck" else {}
            return self.run(name, jobs[name], 240, **unpooled)

        with ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(check, jobs))
        self.failed += [one.name for one in outcomes if not one.passed]
        rows = [
            (name, "passed" if ok else "FAILED", text.strip().rpartition("\n")[2].strip("= "))
            for name, ok, text in outcomes
        ]
        return markdown(["Check", "Result", "Summary"], rows)

    def case(self, *arguments: str, label: str = "") -> Outcome:
        command = [sys.executable, str(ROOT / "benchmarks" / "gpu_cases.py"), "cpu" if self.dry else "cuda"]
        return self.run(label + " ".join(arguments[:2]), [*command, *arguments], 180)

    def table(self, header: Sequence[str], *cases: Sequence[str]) -> str:
        rows = []
        for arguments in cases:
            name, passed, output = self.case(*arguments)
            rows += [json.loads(line) for line in output.splitlines() if line.startswith("[")]
            if not passed:
                self.failed.append(name)
                rows.append([name, "FAILED", *[""] * (len(header) - 2)])
        return markdown(header, rows)


def heading(commit: str | None, dry: bool) -> str:
    if commit is None:
        found = subprocess.run(
            ["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True
        )
        commit = found.stdout.strip() or "unknown"
    card = "Dry run on the CPU, with tiny inputs" if dry else torch.cuda.get_device_name()
    return f"{card}, torch {torch.__version__}, float32, commit {commit}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="rehearse on the CPU and the emulator")
    parser.add_argument("--parts", nargs="*", choices=[*PARTS, "kernels"], default=PARTS)
    parser.add_argument("--peer", choices=["compiled", "eager", "none"], help="default: compiled")
    parser.add_argument("--families", nargs="*", choices=families.BODIES, default=list(families.BODIES))
    parser.add_argument("--tiles", nargs="*", default=[], metavar="ROWS,THREADS,JOBS,BLOCKS[,REGISTERS]")
    parser.add_argument("--commit", help="for a copy of the tree that has no git history")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for gpu.md and gpu.log")
    options = parser.parse_args()
    if not options.dry_run and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --dry-run needs none.")
    options.out.mkdir(parents=True, exist_ok=True)
    session = Session(options.out, options.dry_run)
    sections: list[str] = []

    def add(section: str) -> None:
        sections.append(section)
        (options.out / "gpu.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")

    add(heading(options.commit, options.dry_run))
    if {"tests", "sanitizers"} & set(options.parts):
        add(session.checks(options.parts))
    if "layers" in options.parts:
        add(session.table(["Work", "Pass", "Time (ms)", "Launches"], ["layers"]))
    if "kernels" in options.parts:
        add(session.table(["Work", "Kernel", "Launches", "Time (µs)"], ["kernels"]))
    if options.tiles:
        add(session.table(TILE_HEADER, ["tiles", *options.tiles]))
    if "families" in options.parts:
        peer = options.peer or ("eager" if options.dry_run else "compiled")
        cases = [("family", name, peer) for name in options.families]
        if peer == "compiled":
            # These runs only fill torch.compile's cache, side by side. Their timings are thrown away.
            with ThreadPoolExecutor(len(cases)) as pool:
                list(pool.map(lambda case: session.case(*case, label="warming "), cases))
        add(session.table(families.HEADER, *cases))
    print("\n" + "\n\n".join(sections))
    if session.failed:
        print(f"\nFailed: {', '.join(session.failed)}. See {options.out / 'gpu.log'}.", file=sys.stderr)
    return bool(session.failed)


if __name__ == "__main__":
    sys.exit(main())
