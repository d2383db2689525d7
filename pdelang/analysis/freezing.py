"""From sympy to the IR's expressions, and their values in float64."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy

from pdelang.expression import Call, Expression, Function, Number, call
from pdelang.geometry.exponentials import IfLess


class Log(sympy.Function):  # type: ignore[misc]
    """A logarithm that sympy leaves alone: it would turn exp(k log a) into a power of any size."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return 1 / self.args[0]


class Power(sympy.Function):  # type: ignore[misc]
    """A power that sympy leaves alone, for exponents other than small fractions."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        base, exponent = self.args
        return self * (exponent / base if argindex == 1 else Log(base))


SYMBOLIC: dict[Function, Any] = {
    "sin": sympy.sin, "cos": sympy.cos, "tan": sympy.tan, "exp": sympy.exp, "log": Log, "abs": sympy.Abs,
    "tanh": sympy.tanh, "atan": sympy.atan, "sign": sympy.sign, "min": sympy.Min, "max": sympy.Max,
    "pow": Power, "sinc": sympy.sinc, "if_less": IfLess,
}  # fmt: skip
_NAMES = {function: name for name, function in SYMBOLIC.items()}

NUMERIC: dict[Function, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power,
    "min": np.minimum, "max": np.maximum, "neg": np.negative, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "abs": np.abs, "tanh": np.tanh, "atan": np.arctan,
    "sign": np.sign, "sinc": lambda x: np.sinc(x / np.pi),
    "if_less": lambda a, b, less, otherwise: np.where(a < b, less, otherwise),
}  # fmt: skip


class UnfreezableError(ValueError):
    """sympy produced something that the IR cannot express."""


def evaluate(expression: Expression, leaves: Mapping[Any, Any]) -> Any:
    """The value, as a number or an array, given that of each entry and input."""
    if isinstance(expression, Call):
        arguments = [evaluate(argument, leaves) for argument in expression.arguments]
        with np.errstate(all="ignore"):
            return NUMERIC[expression.function](*arguments)
    return expression.value if isinstance(expression, Number) else leaves[expression]


def value_at(expression: sympy.Expr, point: Mapping[sympy.Symbol, float]) -> float:
    """The value in float64, or NaN where there is none."""
    try:
        return float(evaluate(freeze(expression, {s: Number(value) for s, value in point.items()}), {}))
    except UnfreezableError:
        return float("nan")


def chain(function: Function, *arguments: Expression) -> Expression:
    """A call with constants folded. Many arguments associate in halves, which keeps trees shallow."""
    if len(arguments) > 2 and function != "if_less":
        middle = (len(arguments) + 1) // 2
        halves = (arguments[:middle], arguments[middle:])
        return chain(function, *(half[0] if len(half) == 1 else chain(function, *half) for half in halves))
    result = call(function, *arguments)
    return Number(float(evaluate(result, {}))) if all(isinstance(a, Number) for a in arguments) else result


def freeze(expression: sympy.Expr, leaves: Mapping[sympy.Symbol, Expression]) -> Expression:
    """The expression as one would write it, with differences, quotients and roots."""

    def combine(function: Function, parts: list[sympy.Expr]) -> Expression:
        frozen = [freeze(part, leaves) for part in parts]
        return frozen[0] if len(frozen) == 1 else chain(function, *frozen)

    if expression.is_Symbol:
        return leaves[expression]
    if expression.is_Number or expression.is_NumberSymbol:
        return Number(float(expression))
    if expression.is_Add:
        added = [term for term in expression.args if not _is_negated(term)]
        removed = [-term for term in expression.args if _is_negated(term)]
        if not added:
            return chain("neg", combine("add", removed))
        total = combine("add", added)
        return chain("sub", total, combine("add", removed)) if removed else total
    if expression.is_Mul or _is_reciprocal(expression):
        return _freeze_product(expression, functools.partial(combine, "mul"))
    if expression.is_Pow:
        if expression.exp == sympy.S.Half:
            return chain("sqrt", freeze(expression.base, leaves))
        return combine("pow", list(expression.args))
    if isinstance(expression, sympy.Heaviside):
        return call("if_less", Number(0.0), freeze(expression.args[0], leaves), Number(1.0), Number(0.0))
    if expression.func not in _NAMES:
        raise UnfreezableError(str(expression))
    return chain(_NAMES[expression.func], *(freeze(argument, leaves) for argument in expression.args))


def _is_negated(term: sympy.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


def _is_reciprocal(factor: sympy.Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)


def _freeze_product(product: sympy.Expr, multiply: Callable[[list[sympy.Expr]], Expression]) -> Expression:
    coefficient, rest = product.as_coeff_Mul()
    factors = sympy.Mul.make_args(rest)
    above = [factor for factor in factors if not _is_reciprocal(factor)]
    below = [factor.base**-factor.exp for factor in factors if _is_reciprocal(factor)]
    if abs(coefficient) != 1 or not above:
        above.insert(0, abs(coefficient))
    result = chain("div", multiply(above), multiply(below)) if below else multiply(above)
    return chain("neg", result) if coefficient.is_negative else result
