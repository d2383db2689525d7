"""The laws of a semiring: refuted with numbers where they fail, and else proved or only tested."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pdelang.analysis.freezing import evaluate
from pdelang.analysis.identities import C, holds
from pdelang.expression import Call, Expression, Number, walk
from pdelang.ir.algebra import A, Algebra, B

Operation: TypeAlias = Callable[[Any, Any], Any]

# Plain numbers come first, so that a counterexample is easy to follow.
_PLAIN = (
    1.0,
    2.0,
    3.0,
    -1.0,
    -2.0,
    0.0,
    0.5,
    0.25,
    0.75,
    -0.5,
    0.01,
    -0.01,
    10.0,
    -10.0,
    1e3,
    -1e3,
    1e6,
    -1e6,
)
_DRAWS, _MODERATE, _TOLERANCE = 2000, 3.0, 1e-9


class Words(NamedTuple):
    """What a law is written in: numbers, expressions or text."""

    add: Operation
    mul: Operation
    zero: Any
    one: Any
    a: Any
    b: Any
    c: Any


# Each law gives its two sides.
LAWS: dict[str, Callable[[Words], tuple[Any, Any]]] = {
    "add is commutative": lambda w: (w.add(w.a, w.b), w.add(w.b, w.a)),
    "add is associative": lambda w: (w.add(w.add(w.a, w.b), w.c), w.add(w.a, w.add(w.b, w.c))),
    "mul is associative": lambda w: (w.mul(w.mul(w.a, w.b), w.c), w.mul(w.a, w.mul(w.b, w.c))),
    "zero is neutral for add": lambda w: (w.add(w.zero, w.a), w.a),
    "one is neutral for mul from the left": lambda w: (w.mul(w.one, w.a), w.a),
    "one is neutral for mul from the right": lambda w: (w.mul(w.a, w.one), w.a),
    "mul distributes over add from the left": lambda w: (
        w.mul(w.a, w.add(w.b, w.c)),
        w.add(w.mul(w.a, w.b), w.mul(w.a, w.c)),
    ),
    "mul distributes over add from the right": lambda w: (
        w.mul(w.add(w.a, w.b), w.c),
        w.add(w.mul(w.a, w.c), w.mul(w.b, w.c)),
    ),
    "zero annihilates from the left": lambda w: (w.mul(w.zero, w.a), w.zero),
    "zero annihilates from the right": lambda w: (w.mul(w.a, w.zero), w.zero),
}
_TEXT = Words("add({}, {})".format, "mul({}, {})".format, "zero", "one", "a", "b", "c")


@dataclass(frozen=True)
class Counterexample:
    law: str
    text: str


def drawn(algebra: Algebra) -> NDArray[np.float64]:
    """`[3, count]`: random a, b and c of moderate size, within the domain."""
    low, high = algebra.domain
    start, end = max(low, min(0, high) - _MODERATE), min(high, max(0, low) + _MODERATE)
    return np.random.default_rng(0).uniform(start, end, (3, _DRAWS))


def _near_constants(algebra: Algebra) -> NDArray[np.float64]:
    """`[count, 3]`: at and around the definition's own numbers, where its formulas change their ways."""
    written = [node.value for node in (*walk(algebra.add), *walk(algebra.mul)) if isinstance(node, Number)]
    constants = [*written, algebra.zero, algebra.one, *algebra.domain, 1]
    with np.errstate(over="ignore"):
        near = np.outer(constants, [1, 0.5, 2, -1, -0.5, -2]).clip(*algebra.domain)
    return np.random.default_rng(0).choice(np.unique(near[np.isfinite(near)]), (_DRAWS, 3))


def samples(algebra: Algebra) -> NDArray[np.float64]:
    """Plain numbers, then random ones, then `zero` and `one` among others, then the definition's own."""
    plain = [value for value in _PLAIN if algebra.domain[0] <= value <= algebra.domain[1]]
    random = drawn(algebra).T
    units = [*(plain or random[0])[:3], algebra.zero, algebra.one]
    general = [*itertools.product(plain, repeat=3), *random, *itertools.product(units, repeat=3)]
    return np.concatenate([general, _near_constants(algebra)]).T


def numeric(expression: Expression) -> Operation:
    return lambda x, y: evaluate(expression, {A: x, B: y})


def refute(algebra: Algebra) -> Counterexample | None:
    values, add, mul = samples(algebra), _stable_add(algebra), numeric(algebra.mul)
    size = np.where(np.isfinite(values), np.abs(values), 0).max(axis=0)
    low, high = algebra.domain
    slack = _TOLERANCE * (min(1, high - low) + size)
    for name, operation in (("add", add), ("mul", mul)):
        result = operation(*values[:2]) + np.zeros_like(size)
        outside = ~((result >= low - slack) & (result <= high + slack))
        if (wrong := outside & (~np.isnan(result) | (size <= _MODERATE))).any():
            at = int(wrong.argmax())
            text = f"with {_given(values[:2, at])}, {name}(a, b) is {result[at]:.10g}"
            return Counterexample(f"{name} stays within [{low:g}, {high:g}]", text)
    for name, law in LAWS.items():
        left, right, _ = np.broadcast_arrays(*law(Words(add, mul, algebra.zero, algebra.one, *values)), size)
        with np.errstate(all="ignore"):
            equal = np.isclose(left, right, rtol=_TOLERANCE, atol=slack)
        # Large numbers may overflow on one side only.
        if (wrong := ~equal & ((size <= _MODERATE) | (np.isfinite(left) & np.isfinite(right)))).any():
            at, (first, second) = int(wrong.argmax()), law(_TEXT)
            used = 3 if "c" in first else 2 if "b" in first else 1
            sides = f"{first} is {left[at]:.10g}, but {second} is {right[at]:.10g}"
            return Counterexample(name, f"with {_given(values[:used, at])}, {sides}")
    return None


@functools.lru_cache(maxsize=64)
def verdicts(algebra: Algebra) -> tuple[str, ...]:
    """Lines for the report, on a semiring that `refute` has passed."""
    words = Words(
        _composed(algebra.add), _composed(algebra.mul), Number(algebra.zero), Number(algebra.one), A, B, C
    )
    tested = [name for name, law in LAWS.items() if not holds(*law(words), algebra.domain)]
    low, high = algebra.domain
    bounded = math.isfinite(low) or math.isfinite(high)
    subject = f"the semiring {algebra.name}" + (f" on [{low:g}, {high:g}]" if bounded else "")
    if not tested:
        return (f"{subject} obeys all {len(LAWS)} laws",)
    count = samples(algebra).shape[1]
    return (
        *(f"in {subject}, {name}" for name in LAWS if name not in tested),
        *(f"not proved, only tested at {count:,} points: in {subject}, {name}" for name in tested),
    )


def _stable_add(algebra: Algebra) -> Operation:
    if algebra.reduction != "log":
        return numeric(algebra.add)
    return lambda x, y: np.logaddexp(algebra.mu * x, algebra.mu * y) / algebra.mu


def _composed(expression: Expression) -> Operation:
    def substituted(node: Expression, x: Expression, y: Expression) -> Expression:
        if isinstance(node, Call):
            return Call(node.function, tuple(substituted(argument, x, y) for argument in node.arguments))
        return x if node == A else y if node == B else node

    return functools.partial(substituted, expression)


def _given(values: NDArray[np.float64]) -> str:
    return ", ".join(f"{name} = {value:.10g}" for name, value in zip("abc", values, strict=False))
