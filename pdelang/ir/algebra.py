"""Semirings as frozen expressions. The built-in ones and a spec's own are values of one type."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pdelang.expression import Expression, Input, Number, call

Reduction: TypeAlias = Literal["sum", "max", "min", "log", "other"]

A, B = Input(0), Input(1)


@dataclass(frozen=True)
class Algebra:
    """A semiring on the numbers of `domain`. `add` and `mul` are expressions of `A` and `B`.

    In `mul`, A is the weight and B the field. `reduction` is what `add` was recognised as: `log` is
    log(exp(mu A) + exp(mu B)) / mu, and is computed relative to the largest term. `share` is the derivative
    of a sum of many terms by one of them, where A is that term and B the sum. `max` and `min` have none.
    """

    name: str
    reduction: Reduction
    add: Expression
    mul: Expression
    zero: float
    one: float
    share: Expression | None = None
    mu: float = 1.0
    domain: tuple[float, float] = (-math.inf, math.inf)

    @property
    def selective(self) -> bool:
        """Whether a sum is one of its terms, which then takes the whole gradient."""
        return self.reduction in ("max", "min")

    @property
    def descending(self) -> bool:
        """Whether the smallest term counts most."""
        return self.reduction == "min" or self.mu < 0

    @property
    def plain(self) -> bool:
        """Whether `mul` is one operation, which makes no NaN out of finite numbers, `zero` and `one`."""
        return any(self.mul in (call(name, A, B), call(name, B, A)) for name in ("add", "mul", "min", "max"))


LINEAR = Algebra("linear", "sum", call("add", A, B), call("mul", A, B), 0.0, 1.0, Number(1.0))
MAXPLUS = Algebra("maxplus", "max", call("max", A, B), call("add", A, B), -math.inf, 0.0)
MINPLUS = Algebra("minplus", "min", call("min", A, B), call("add", A, B), math.inf, 0.0)


def logarithmic(mu: float) -> Algebra:
    def grown(value: Expression) -> Expression:
        return call("exp", call("mul", Number(mu), value))

    add = call("div", call("log", call("add", grown(A), grown(B))), Number(mu))
    zero = -math.copysign(math.inf, mu)
    return Algebra(f"log({mu:g})", "log", add, call("add", A, B), zero, 0.0, grown(call("sub", A, B)), mu)
