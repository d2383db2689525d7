"""A zero test: expansion to a polynomial, with sin² + cos² = 1 as a relation."""

from __future__ import annotations

import math

import sympy

MAX_TERMS = 2000


def normal_form(expression: sympy.Expr) -> sympy.Expr:
    """The expanded expression, of degree at most 1 in each sine. One too large to expand is left alone."""
    if expression.is_Atom or expanded_terms(expression) > MAX_TERMS:
        return expression
    expression = expression.replace(sympy.tan, lambda angle: sympy.sin(angle) / sympy.cos(angle))
    expression = _expand(sympy.expand_trig(expression)).replace(
        lambda node: (
            node.is_Pow and isinstance(node.base, sympy.sin) and node.exp.is_Integer and node.exp > 1
        ),
        lambda node: (1 - sympy.cos(*node.base.args) ** 2) ** (node.exp // 2) * node.base ** (node.exp % 2),
    )
    return expression if expanded_terms(expression) > MAX_TERMS else _expand(expression)


def vanishes(expression: sympy.Expr) -> bool:
    """True only where the expression is proved to be zero wherever it is defined."""
    reduced = normal_form(expression)
    numerator, denominator = reduced.as_numer_denom()
    return bool(reduced == 0 or (not denominator.is_number and normal_form(numerator) == 0))


def expanded_terms(expression: sympy.Expr) -> int:
    """About how many terms expansion would produce, counting no further than just past the limit."""
    counts = [expanded_terms(argument) for argument in expression.args]
    if expression.is_Add:
        count = sum(counts)
    elif expression.is_Mul:
        count = math.prod(counts)
    elif expression.is_Pow and expression.exp.is_Rational:
        power = max(min(int(abs(expression.exp)), MAX_TERMS), 1)
        count = math.comb(counts[0] + power - 1, power)
    elif isinstance(expression, sympy.sin | sympy.cos | sympy.tan | sympy.tanh):
        multiples = [abs(term.as_coeff_Mul()[0]) for term in sympy.Add.make_args(expression.args[0])]
        count = 2 ** (counts[0] - 1) * math.prod(int(m) ** 2 for m in multiples if m.is_Integer and m > 1)
    else:
        count = max(counts, default=1)
    return int(min(count, MAX_TERMS + 1))


def _expand(expression: sympy.Expr) -> sympy.Expr:
    return expression.expand(power_base=False, power_exp=False, log=False)
