"""Lists of numbers or of unit vectors. A long one from Python stays an array, and never becomes text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang.analysis import values
from pdelang.analysis.scope import Scope
from pdelang.errors import SpecError
from pdelang.grammar import syntax
from pdelang.grammar.source import Source

# A shape, and the bytes of its float64 values: plain enough for a pickle.
Raw: TypeAlias = tuple[tuple[int, ...], bytes]

# Nothing but a table of samples has more numbers than this.
_LONGEST_WRITTEN = 32
_UNIT_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Array(syntax.Items):
    """A list whose numbers are in `values`, and not among its `items`."""

    values: NDArray[np.float64]

    @staticmethod
    def of(raw: Raw, file: str) -> Array:
        shape, content = raw
        text = f"<an array of shape {list(shape)}>"
        return Array(
            Source(text, file).span(0, len(text)), text, (), np.frombuffer(content, "<f8").reshape(shape)
        )


def as_raw(value: object) -> Raw | None:
    """A Python value, if it is a long and regular array of real numbers."""
    try:
        array = np.asarray(value.numpy(force=True) if hasattr(value, "detach") else value)  # type: ignore[attr-defined]
    except (ValueError, TypeError, RuntimeError):
        return None
    is_long = array.dtype.kind in "biuf" and (array.size > _LONGEST_WRITTEN or isinstance(value, range))
    return (array.shape, array.astype("<f8").tobytes()) if is_long else None


def read(scope: Scope, node: syntax.Expression, what: str, width: int | None = None) -> NDArray[np.float64]:
    """A list of numbers, or of lists of `width` numbers. `what` says so to the user."""
    resolved, inner = scope.resolve(node)
    shape = () if width is None else (width,)
    if isinstance(resolved, Array) and resolved.values.shape[1:] == shape:
        return resolved.values
    if isinstance(resolved, Array) or not isinstance(resolved, syntax.Items):
        raise SpecError(f"expected {what}, not `{resolved.text}`", node.span)
    rows = [values.numbers(inner, item, values.finite("an entry", 1)) for item in resolved.items]
    for row, item in zip(rows, resolved.items, strict=True):
        if np.shape(row) != shape:
            raise SpecError(f"expected {what}", item.span)
    return np.array(rows, dtype=np.float64).reshape(-1, *shape)


def unit_vectors(scope: Scope, node: syntax.Expression, noun: str, most: int) -> NDArray[np.float64]:
    vectors = read(scope, node, f"a list of {noun}s, each a list of three numbers, [x, y, z]", 3)
    if not 4 <= len(vectors) <= most:
        raise SpecError(f"this space takes from 4 to {most:,} {noun}s, not {len(vectors):,}", node.span)
    lengths = np.hypot.reduce(vectors, axis=1)
    if len(wrong := np.flatnonzero(~(np.abs(lengths - 1) <= _UNIT_TOLERANCE))):
        notes = (f"this is {noun} {wrong[0]}, counting from 0",)
        raise SpecError(f"a {noun} must have length 1, not {lengths[wrong[0]]:.6g}", node.span, notes)
    return np.asarray(vectors / lengths[:, None])
