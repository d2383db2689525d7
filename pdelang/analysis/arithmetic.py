"""Exact arithmetic on sympy values, kept real and of bounded size."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import cast

import sympy

from pdelang.analysis.freezing import SYMBOLIC, chain, value_at
from pdelang.analysis.limits import MAX_EXPONENT, MAX_HEIGHT, MAX_NODES
from pdelang.errors import SpecError
from pdelang.expression import Function, Number
from pdelang.grammar import syntax

FUNCTIONS = ("sin", "cos", "tan", "exp", "log", "sqrt", "abs", "tanh", "atan", "sign", "min", "max")

# Constants beyond these sizes are rounded to float64.
_EXACT_NODES = 24
_EXACT_BITS = 2200

_OPERATORS: dict[Function, Callable[..., sympy.Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "sqrt": sympy.sqrt,
}


def exact(value: float) -> sympy.Expr:
    """The shortest decimal that rounds to `value`, so that 0.1 * 3 equals 0.3 in a proof."""
    return sympy.Rational(repr(value)) if math.isfinite(value) else sympy.Float(value)


def literal(node: syntax.Number) -> sympy.Expr:
    value = float(node.text)
    if math.isinf(value):
        raise SpecError("this number is too large for float64", node.span)
    return exact(value)


def function_of(node: syntax.Operation | syntax.Call) -> Function:
    """The operator, or the pointwise function once its arguments are checked."""
    if isinstance(node, syntax.Operation):
        return cast(Function, node.operator)
    name, count = node.function.text, len(node.arguments)
    if any(argument.keyword for argument in node.arguments):
        raise SpecError(f"`{name}` takes no named arguments", node.span)
    if name in ("min", "max") and count < 2:
        raise SpecError(f"`{name}` takes two or more arguments, not {count}", node.span)
    if name not in ("min", "max") and count != 1:
        raise SpecError(f"`{name}` takes one argument, not {count}", node.span)
    return cast(Function, name)


def apply(node: syntax.Operation | syntax.Call, operands: Sequence[sympy.Expr]) -> sympy.Expr:
    function = function_of(node)
    if any(operand.free_symbols for operand in operands):
        return _apply_to_symbols(function, operands, node)
    numbers = [value_at(operand, {}) for operand in operands]
    rounded = cast(Number, chain(function, *map(Number, numbers))).value
    finite = all(map(math.isfinite, numbers))
    if math.isnan(rounded) or (finite and math.isinf(rounded) and 0 in numbers):
        raise _undefined(node)
    if finite and math.isinf(rounded):
        raise SpecError(f"`{node.text}` is too large for float64", node.span)
    if not finite or function in ("log", "min", "max") or (function == "pow" and not _is_simple(operands[1])):
        return operands[numbers.index(rounded)] if function in ("min", "max") else exact(rounded)
    result = _symbolic(function, operands, node)
    return exact(rounded) if _exceeds(result, _EXACT_NODES) or math.isnan(value_at(result, {})) else result


def _apply_to_symbols(function: Function, operands: Sequence[sympy.Expr], node: syntax.Node) -> sympy.Expr:
    if function in ("min", "max") and len(operands) > 2:
        return functools.reduce(lambda a, b: _apply_to_symbols(function, (a, b), node), operands)
    too_high = SpecError(f"an exponent here exceeds the limit of {MAX_EXPONENT}", node.span)
    if function == "pow" and operands[1].is_Number and abs(operands[1]) > MAX_EXPONENT:
        raise too_high
    result = _symbolic(function, operands, node)
    if _exceeds(result, MAX_NODES):
        raise SpecError(
            f"this expression is too large: the limit is {MAX_NODES} operations, on numbers that fit float64",
            node.span,
        )
    if _height(result) > MAX_HEIGHT:
        raise SpecError(f"this coefficient nests more deeply than the limit of {MAX_HEIGHT}", node.span)
    if any(power.exp.is_Number and abs(power.exp) > MAX_EXPONENT for power in result.atoms(sympy.Pow)):
        raise too_high
    return result


def _symbolic(function: Function, operands: Sequence[sympy.Expr], node: syntax.Node) -> sympy.Expr:
    if function == "pow" and _is_simple(operands[1]):
        result = operands[0] ** operands[1]
    elif function in ("min", "max", "abs", "sign") and any(value.free_symbols for value in operands):
        # Evaluating these makes sympy compare their arguments, or split them into complex parts.
        result = SYMBOLIC[function](*operands, evaluate=False)
    else:
        result = (_OPERATORS.get(function) or SYMBOLIC[function])(*operands)
    if result.has(sympy.nan, sympy.zoo, sympy.I, sympy.AccumBounds):
        raise _undefined(node)
    return result


def _undefined(node: syntax.Node) -> SpecError:
    return SpecError(f"`{node.text}` is not a real number", node.span, ("it is undefined or complex",))


def _is_simple(exponent: sympy.Expr) -> bool:
    return bool(exponent.is_Rational and exponent.q <= 4 and abs(exponent) <= MAX_EXPONENT)


def _height(expression: sympy.Expr) -> int:
    return max((1 + _height(argument) for argument in expression.args), default=0)


def _exceeds(expression: sympy.Expr, most_nodes: int) -> bool:
    nodes = list(itertools.islice(sympy.preorder_traversal(expression), most_nodes + 1))
    bits = (node.p.bit_length() + node.q.bit_length() for node in nodes if node.is_Rational)
    return len(nodes) > most_nodes or max(bits, default=0) > _EXACT_BITS
