"""Lists the CUDA kernels' registers, spills and busiest inner loops. It needs cuobjdump, but no GPU."""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from timing import markdown

import pdelang
from pdelang.codegen.dialect import Dialect
from pdelang.codegen.render import render_program
from pdelang.ir import Program
from pdelang.runtime.cuda.compiler import compile_source

KINDS = {
    "Arithmetic": r"F(ADD|MUL|FMA|MNMX|SETP|SEL)|MUFU",
    "Shared loads": r"LDS",
    "Global loads": r"LDG|LD$",
    "Stores": r"ST|RED|ATOM",
}
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?([A-Z0-9]+)([^;]*);")


def programs() -> Iterator[tuple[str, Program]]:
    yield "CDE", pdelang.builtin("m2").CDE.lower(16, 16)
    yield "max-plus", pdelang.builtin("semirings").Dense.lower(4096, 4096, "maxplus")
    yield "Chebyshev", pdelang.builtin("sphere").Chebyshev.lower(32, 32, 4)
    flow = "group SE(2)\nspace M2\ntime 0.001\nlayer Flow(n) {\ndu/dt = tv(diagonal(1, 1, 10), 0.001)\n}"
    yield "tv", pdelang.loads(flow).Flow.lower(1)


def busiest_loop(assembly: str) -> Counter[str]:
    """The opcodes of the innermost loop with the most arithmetic, or of a kernel that has no loop."""
    code = [(int(address, 16), opcode, rest) for address, opcode, rest in _INSTRUCTION.findall(assembly)]
    jumps = [(int(rest.rpartition("0x")[2], 16), end) for end, opcode, rest in code if opcode == "BRA"]
    loops = [(start, end) for start, end in jumps if start < end]
    inner = [
        one
        for one in loops
        if not any(one != other and one[0] <= other[0] < other[1] <= one[1] for other in loops)
    ]
    bodies = [
        Counter(opcode for at, opcode, _ in code if start <= at <= end)
        for start, end in inner or [(0, code[-1][0])]
    ]
    return max(bodies, key=lambda body: count(body, KINDS["Arithmetic"]))


def count(body: Counter[str], pattern: str) -> int:
    return sum(number for opcode, number in body.items() if re.match(pattern, opcode))


def rows(architecture: str, folder: Path) -> Iterator[list[object]]:
    file = folder / "kernels.cubin"
    for layer, program in programs():
        for source in render_program(program, Dialect("cuda", "float32")).values():
            binary = compile_source(source, architecture)
            file.write_bytes(binary.cubin)
            for kernel, used in sorted(binary.resources.items()):
                body = busiest_loop(
                    subprocess.check_output(["cuobjdump", "-sass", "-fun", kernel, file], text=True)
                )
                kinds = (count(body, pattern) for pattern in KINDS.values())
                yield [
                    f"{layer}: `{kernel}`",
                    used.registers,
                    used.shared_bytes,
                    used.spill_bytes,
                    body.total(),
                    *kinds,
                ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="sm_90", help="default: %(default)s")
    options = parser.parse_args()
    if not shutil.which("cuobjdump"):
        parser.error("cuobjdump, from the CUDA toolkit, is not on the PATH.")
    with tempfile.TemporaryDirectory() as folder:
        header = ["Kernel", "Registers", "Shared bytes", "Spilled bytes", "Loop's instructions", *KINDS]
        print(markdown(header, rows(options.arch, Path(folder))))


if __name__ == "__main__":
    main()
