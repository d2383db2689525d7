"""The sizes on which the sphere's kernels and their launchers agree."""

from __future__ import annotations

from pdelang.codegen.dialect import Dialect

# The pixels that a CPU kernel finishes at once. Their rows stay in the first-level cache.
GRAPH_TILE = 32


def graph_span(dialect: Dialect) -> int:
    """The signals that share each entry of a table: a GPU thread's, or a cache line of them on a CPU."""
    return (32 if dialect.target == "cuda" else 64) // dialect.real_bytes
