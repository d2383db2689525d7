"""Derivatives of frozen expressions, with torch's conventions at kinks."""

from __future__ import annotations

from pdelang.expression import Call, Entry, Expression, Input, Number, call, functions

ZERO, HALF, ONE, MINUS_ONE = Number(0.0), Number(0.5), Number(1.0), Number(-1.0)
_SINGULAR = ("div", "exp", "log", "mul", "pow", "sqrt")


def derivative(expression: Expression, variable: Entry | Input) -> Expression:
    if not isinstance(expression, Call):
        return ONE if expression == variable else ZERO
    slopes = [derivative(argument, variable) for argument in expression.arguments]
    if expression.function == "if_less":
        unchanging = slopes[2] == slopes[3] == ZERO
        return ZERO if unchanging else call("if_less", *expression.arguments[:2], *slopes[2:])
    total: Expression = ZERO
    for partial, slope in zip(partials(expression), slopes, strict=True):
        term = _product(partial, slope)
        if expression.function in _SINGULAR and term != ZERO and "if_less" in functions(slope):
            # What a max or a min has masked stays masked, even by an infinite factor.
            term = call("if_less", ZERO, call("abs", slope), term, slope)
        total = _sum(total, term)
    return total


def partials(result: Call) -> tuple[Expression, ...]:
    """The derivative of a call with respect to each of its arguments."""
    a, b = result.arguments[0], result.arguments[-1]
    match result.function:
        case "add":
            return ONE, ONE
        case "sub":
            return ONE, MINUS_ONE
        case "mul":
            return b, a
        case "div":
            return call("div", ONE, b), call("neg", call("div", result, b))
        case "pow":
            return _power_slope(a, b), _unless_zero(a, call("mul", result, call("log", a)))
        case "max":
            return _exceeds(a, b), _exceeds(b, a)
        case "min":
            return _exceeds(b, a), _exceeds(a, b)
        case "neg":
            return (MINUS_ONE,)
        case "sin":
            return (call("cos", a),)
        case "cos":
            return (call("neg", call("sin", a)),)
        case "tan":
            return (call("add", ONE, call("mul", result, result)),)
        case "exp":
            return (result,)
        case "log":
            return (call("div", ONE, a),)
        case "sqrt":
            return (call("div", HALF, result),)
        case "abs":
            return (call("sign", a),)
        case "tanh":
            return (call("sub", ONE, call("mul", result, result)),)
        case "atan":
            return (call("div", ONE, call("add", ONE, call("mul", a, a))),)
        case "sign":
            return (ZERO,)
        case "sinc":
            return (call("sinc_slope", a),)
    raise NotImplementedError(f"no derivative rule for {result.function}")


def _power_slope(base: Expression, exponent: Expression) -> Expression:
    if not isinstance(exponent, Number):
        return _unless_zero(exponent, call("mul", exponent, call("pow", base, call("sub", exponent, ONE))))
    lowered = {1.0: ONE, 2.0: base}.get(exponent.value, call("pow", base, Number(exponent.value - 1)))
    return _product(exponent, lowered)


def _unless_zero(tested: Expression, value: Expression) -> Expression:
    return call("if_less", ZERO, call("abs", tested), value, ZERO)


def _exceeds(a: Expression, b: Expression) -> Expression:
    return call("if_less", b, a, ONE, call("if_less", a, b, ZERO, HALF))


def _sum(a: Expression, b: Expression) -> Expression:
    if a != ZERO and isinstance(b, Call) and b.function == "neg":
        return call("sub", a, *b.arguments)
    return b if a == ZERO else a if b == ZERO else call("add", a, b)


def _product(a: Expression, b: Expression) -> Expression:
    if ZERO in (a, b):
        return ZERO
    if isinstance(a, Number) and isinstance(b, Number):
        return Number(a.value * b.value)
    if MINUS_ONE in (a, b):
        return call("neg", b if a == MINUS_ONE else a)
    return b if a == ONE else a if b == ONE else call("mul", a, b)
