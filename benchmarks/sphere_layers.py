"""Times `chebyshev` and the set-up of a sphere, and prints the tables for the docs."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from sphere_cases import GRAPHS, HEADER, NSIDES, chebyshev_rows
from timing import markdown

# The imports come before the clock starts, and their memory is part of the peak.
SET_UP = """
import resource, sys, time
import astropy_healpix, pdelang.nn, scipy.spatial
start = time.perf_counter()
pdelang.builtin("sphere").Chebyshev(32, 32, int(sys.argv[1]), graph=sys.argv[2])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak / 1e9)
"""


def set_up_table(nsides: Sequence[int]) -> str:
    """Each layer is built in a new process with an empty cache, and then in another with that cache."""
    rows = []
    for graph in GRAPHS:
        for nside in nsides:
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, "-c", SET_UP, str(nside), graph]
                first, later = (
                    subprocess.check_output(command, env={**os.environ, "PDELANG_CACHE": cache}).split()
                    for _ in range(2)
                )
            rows.append([f"`{graph}`", nside, f"{12 * nside**2:,}", *map(float, (*first, later[0]))])
    return markdown(["Laplacian", "Nside", "Pixels", "First (s)", "Peak (GB)", "From the cache (s)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--nsides", type=int, nargs="*", default=NSIDES, help="of the convolution")
    parser.add_argument("--set-up", type=int, nargs="*", default=[32, 64, 128, 256], metavar="NSIDE")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    # A child's peak starts at its parent's, so the children go first.
    set_up = set_up_table(options.set_up)
    print(
        markdown(HEADER, chebyshev_rows(options.device, options.nsides, options.seconds)), set_up, sep="\n\n"
    )


if __name__ == "__main__":
    main()
