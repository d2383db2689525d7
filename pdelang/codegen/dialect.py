"""What a source is generated for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pdelang.codegen.tiling import TileShape

Target: TypeAlias = Literal["cpu", "cuda"]
Precision: TypeAlias = Literal["float32", "float64"]

# Threads in a CUDA block: of most kernels, and of those that only sum up other blocks' results.
THREADS, WIDE_THREADS = 256, 512


@dataclass(frozen=True)
class Dialect:
    target: Target
    precision: Precision
    tile: TileShape = field(default_factory=TileShape)

    @property
    def real_bytes(self) -> int:
        return 4 if self.precision == "float32" else 8


def winner_bytes(choices: int) -> int:
    """The width of the index that records which of `choices` candidates won."""
    return 1 if choices <= 256 else 2
