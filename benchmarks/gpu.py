"""Tests, sanitizes and times the CUDA kernels, and writes the tables for the docs."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from typing import TextIO

import families
import flows
import semiring_layers
import sphere_cases
import torch
from timing import markdown

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("tests", "sanitizers", "families", "layers", "products", "sphere", "flow")
SWEPT, SANITIZER = ("layers", "semirings", "flows", "sphere"), "compute-sanitizer"
HEADERS = {
    "layers": ["Work", "Pass", "Time (ms)", "Launches"],
    "kernels": ["Work", "Kernel", "Launches", "Time (µs)"],
    "tiles": ["Tile", "dilation (ms)", "with winners", "unpruned", "diffusion", "CDE layer"],
    "family": families.HEADER,
    "products": semiring_layers.PRODUCT_HEADER,
    "sphere": sphere_cases.HEADER,
    "flow": flows.STEP_HEADER,
}
# Seconds for the checks, and again for compiling.
LIMIT = 220
FEW_THREADS = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Job:
    """A process that starts at once, and is killed if it outlasts `limit` seconds."""

    def __init__(self, name: str, command: Sequence[str], log: TextIO, limit: int, **variables: str) -> None:
        self.name, self.log, self.start = name, log, time.perf_counter()
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, **variables, "PYTHONPATH": path}
        self.process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=PIPE, stdout=PIPE, stderr=log, text=True
        )
        self.watchdog = threading.Timer(limit, self.process.kill)
        self.watchdog.daemon = True
        self.watchdog.start()

    def wait_until_ready(self) -> None:
        assert self.process.stdout is not None
        while self.process.stdout.readline() not in ("ready\n", ""):
            pass
        self.watchdog.cancel()
        print(f"{self.name}: stopped compiling at {time.perf_counter() - self.start:.0f} s", flush=True)

    def finish(self, limit: int) -> tuple[bool, str]:
        """Lets a waiting job go on. Gives whether it succeeded, and its output."""
        try:
            output, _ = self.process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            self.process.kill()
            output = "timed out"
        passed = self.process.wait() == 0
        print(f"===== {self.name}\n{output}", file=self.log, flush=True)
        print(
            f"{self.name}: {'done' if passed else 'FAILED'} at {time.perf_counter() - self.start:.0f} s",
            flush=True,
        )
        return passed, output


class Runner:
    """Runs each job in its own process, and remembers the ones that fail."""

    def __init__(self, log: TextIO, dry: bool) -> None:
        self.log, self.dry = log, dry
        self.failed: list[str] = []

    def checks(self, parts: Sequence[str]) -> str:
        pytest = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-p",
            "no:benchmark",
            "--tb=short",
        ]
        commands: dict[str, list[str]] = {}
        if "tests" in parts:
            chosen = (
                ["-k", "test_reference_values and m2_dilation"] if self.dry else ["-n", str(os.cpu_count())]
            )
            commands["tests"] = [*pytest, "-m", "cuda", *chosen]
        if "sanitizers" in parts and self.dry:
            commands["AddressSanitizer"] = [*pytest, "-k", "test_no_kernel_leaves_its_buffers and bindings"]
        elif "sanitizers" in parts:
            for family in SWEPT:
                sweep = ["--error-exitcode", "1", sys.executable, "-m", f"tests.{family}.sweep"]
                # cuda.bindings probes the driver for functions that it may lack, which is no fault.
                commands[f"memcheck, {family}"] = [SANITIZER, "--report-api-errors", "no", *sweep, "pycuda"]
                commands[f"racecheck, {family}"] = [SANITIZER, "--tool", "racecheck", *sweep, "bindings"]
        # Without torch's pool, memcheck sees where each tensor ends.
        variables = {f"memcheck, {family}": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} for family in SWEPT}
        jobs = {
            name: Job(name, command, self.log, LIMIT, **variables.get(name, {}))
            for name, command in commands.items()
            if shutil.which(command[0])
        }
        rows = []
        for name, command in commands.items():
            passed, output = jobs[name].finish(LIMIT) if name in jobs else (False, f"{command[0]} is missing")
            rows.append(
                (name, "passed" if passed else "FAILED", output.strip().rpartition("\n")[2].strip("= "))
            )
            self.failed += [] if passed else [name]
        return markdown(["Check", "Result", "Summary"], rows)

    def tables(self, cases: Sequence[Sequence[str]]) -> Iterator[str]:
        """A table for each kind of case."""
        command = [sys.executable, str(ROOT / "benchmarks" / "gpu_cases.py"), "cpu" if self.dry else "cuda"]
        jobs = [
            (case[0], Job(" ".join(case[:3]), [*command, *case], self.log, LIMIT, **FEW_THREADS))
            for case in cases
        ]
        with ThreadPoolExecutor(len(jobs) or 1) as pool:
            list(pool.map(Job.wait_until_ready, [job for _, job in jobs]))
        for kind, group in itertools.groupby(jobs, lambda pair: pair[0]):
            rows = []
            for _, job in group:
                passed, output = job.finish(60)
                rows += [json.loads(line) for line in output.splitlines() if line.startswith("[")]
                if not passed:
                    self.failed.append(job.name)
                    rows.append([job.name, "FAILED", *[""] * (len(HEADERS[kind]) - 2)])
            yield markdown(HEADERS[kind], rows)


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
    parser.add_argument("--tiles", nargs="*", default=[], metavar="ROWS,THREADS,JOBS,BLOCKS[,INLINED]")
    parser.add_argument("--commit", help="for a copy of the tree that has no git history")
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for gpu.md and gpu.log")
    options = parser.parse_args()
    if not options.dry_run and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --dry-run needs none.")
    options.out.mkdir(parents=True, exist_ok=True)
    peer = options.peer or ("eager" if options.dry_run else "compiled")
    cases = [[part] for part in ("layers", "kernels", "products", "sphere", "flow") if part in options.parts]
    cases += [["tiles", *options.tiles]] if options.tiles else []
    if "families" in options.parts:
        cases += [["family", *case, peer] for case in itertools.product(options.families, families.PASSES)]
    sections = [heading(options.commit, options.dry_run)]
    with (options.out / "gpu.log").open("a", encoding="utf-8") as log:
        runner = Runner(log, options.dry_run)
        checks = [runner.checks(options.parts)] if {"tests", "sanitizers"} & set(options.parts) else []
        for section in itertools.chain(checks, runner.tables(cases)):
            sections.append(section)
            (options.out / "gpu.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print("\n" + "\n\n".join(sections))
    if runner.failed:
        print(f"\nFailed: {', '.join(runner.failed)}. See {options.out / 'gpu.log'}.", file=sys.stderr)
    return bool(runner.failed)


if __name__ == "__main__":
    sys.exit(main())
