"""A `semiring` definition, and the semiring that a step names."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import sympy

from pdelang.analysis import laws, limits, values, vocabulary
from pdelang.analysis.freezing import Log, UnfreezableError, freeze, value_at
from pdelang.analysis.identities import holds
from pdelang.analysis.scope import NamedSemiring, Scope, Variable
from pdelang.errors import SpecError
from pdelang.expression import Expression, Number, call
from pdelang.grammar import syntax
from pdelang.grammar.spelling import listing, suggestion
from pdelang.ir.algebra import LINEAR, MAXPLUS, MINPLUS, A, Algebra, B, logarithmic

_BUILT_IN = {algebra.name: algebra for algebra in (LINEAR, MAXPLUS, MINPLUS)}
_ARITIES = {"add": 2, "mul": 2, "zero": 0, "one": 0, "domain": 0}
_OPERANDS = sympy.symbols("a b", real=True)
_LEAVES = dict(zip(_OPERANDS, (A, B), strict=True))
_MOST_OPERATIONS = 60
_MU = values.Quantity(
    "mu",
    f"from {1 / limits.MAX_SCALE:g} to {limits.MAX_SCALE:g} in size, of either sign",
    lambda mu: 1 / limits.MAX_SCALE <= abs(mu) <= limits.MAX_SCALE,
    1,
)
_EXTENDED = values.Quantity("this value", "a number, inf or -inf", lambda value: not math.isnan(value), 0)


def chosen_semiring(scope: Scope, node: syntax.Expression | None) -> Algebra:
    if node is None:
        return LINEAR
    chosen, inner = scope.resolve(node)
    own = {name: found.algebra for name, found in inner.names.items() if isinstance(found, NamedSemiring)}
    if chosen.text not in own:
        chosen, inner = values.choice(scope, node, "semiring", [*vocabulary.SEMIRINGS, *own], "maxplus")
    if (name := vocabulary.head(chosen)) == "log":
        algebra = logarithmic(values.number(inner, values.arguments(chosen, ["mu"])["mu"], _MU))
    else:
        values.arguments(chosen)
        algebra = (_BUILT_IN | own)[name]
    if algebra != LINEAR:
        scope.ledger.proved += laws.verdicts(algebra)
    return algebra


def define_semiring(node: syntax.Semiring, scope: Scope) -> NamedSemiring:
    name, lines = node.name, _lines(node)
    if name.text in vocabulary.SEMIRINGS:
        raise SpecError(f"the semiring `{name.text}` is built in", name.span, ("choose another name",))
    (add, frozen_add), (_, mul) = (_operation(lines[word], scope) for word in ("add", "mul"))
    zero, one = (values.number(scope, lines[word].value, _EXTENDED) for word in ("zero", "one"))
    algebra = Algebra(name.text, "other", frozen_add, mul, zero, one)
    if "domain" in lines:
        algebra = replace(algebra, domain=_domain(lines["domain"].value, scope, (zero, one)))
    if mu := _temperature(add):
        algebra = replace(logarithmic(mu), name=name.text, mul=mul, zero=zero, one=one, domain=algebra.domain)
    if found := laws.refute(algebra):
        notes = [f"counterexample: {found.text}"]
        if "domain" not in lines and "= -" in found.text:
            notes.append("if it is meant for some numbers only, add a line such as `domain = [0, inf]`")
        message = f"`{name.text}` is not a semiring: it breaks the law that {found.law}"
        raise SpecError(message, name.span, tuple(notes))
    if zero == one:
        raise SpecError("`zero` and `one` are equal, so this semiring has one element", name.span)
    if algebra.reduction == "log":
        return NamedSemiring(name, algebra)
    for known in _BUILT_IN.values():
        if holds(algebra.add, known.add, algebra.domain):
            return NamedSemiring(
                name, replace(algebra, reduction=known.reduction, add=known.add, share=known.share)
            )
    return NamedSemiring(name, replace(algebra, share=_share(add, algebra, lines["add"].value)))


def _lines(node: syntax.Semiring) -> dict[str, syntax.Definition]:
    lines: dict[str, syntax.Definition] = {}
    for line in node.laws:
        word = line.name.text
        if word not in _ARITIES:
            notes = (*suggestion(word, _ARITIES), f"a semiring has {listing(_ARITIES)}")
            raise SpecError(f"a semiring has no `{word}`", line.name.span, notes)
        if word in lines:
            raise SpecError(f"`{word}` is defined twice", line.name.span)
        distinct = {parameter.name.text for parameter in line.parameters if not parameter.default}
        if not len(line.parameters) == len(distinct) == _ARITIES[word]:
            form = f"{word}(a, b) = ..." if _ARITIES[word] else f"{word} = ..."
            raise SpecError(f"expected `{form}`", line.name.span)
        lines[word] = line
    if missing := [word for word in _ARITIES if word not in lines and word != "domain"]:
        raise SpecError(f"the semiring `{node.name.text}` is missing {listing(missing)}", node.name.span)
    return lines


def _operation(line: syntax.Definition, scope: Scope) -> tuple[sympy.Expr, Expression]:
    for parameter, symbol in zip(line.parameters, _OPERANDS, strict=True):
        scope = scope.bind(Variable(parameter.name, symbol), shadowing=True)
    value = scope.value(line.value)
    if sum(1 for _ in sympy.preorder_traversal(value)) > _MOST_OPERATIONS:
        message = f"`{line.name.text}` has more operations than the limit of {_MOST_OPERATIONS}"
        raise SpecError(message, line.value.span)
    return value, scope.ledger.freeze(value, line.value, _LEAVES)


def _domain(node: syntax.Expression, scope: Scope, units: tuple[float, float]) -> tuple[float, float]:
    ends = values.numbers(scope, node, _EXTENDED)
    if not isinstance(ends, tuple) or len(ends) != 2 or ends[0] >= ends[1]:
        raise SpecError("a domain is `[low, high]`, with low below high", node.span)
    if not all(ends[0] <= unit <= ends[1] for unit in units):
        raise SpecError("the domain must hold `zero` and `one`", node.span)
    return ends[0], ends[1]


def _temperature(add: sympy.Expr) -> float | None:
    """mu, where `add` is log(exp(mu a) + exp(mu b)) / mu."""
    factor, rest = add.as_independent(*_OPERANDS, as_Add=False)
    if not isinstance(rest, Log) or rest.args[0] != sum(sympy.exp(x / factor) for x in _OPERANDS):
        return None
    mu = 1 / value_at(factor, {})
    return mu if _MU.accepts(mu) else None


def _share(add: sympy.Expr, algebra: Algebra, place: syntax.Expression) -> Expression:
    """The derivative of a sum s by its term t, without the other terms: ∂₁add(t, s) / ∂₂add(t, s).

    That follows from differentiating (t + r) + s = (t + s) + r by t and by s.
    """
    fix = "`add` must be max(a, b), min(a, b), or smooth and strictly monotonic in each argument"
    refusal = SpecError("no backward pass can be derived for this `add`", place.span, (fix,))
    by_first, by_second = (add.diff(operand) for operand in _OPERANDS)
    try:
        share, slope = freeze(sympy.factor_terms(by_first / by_second), _LEAVES), freeze(by_first, _LEAVES)
    except UnfreezableError:
        raise refusal from None
    a, b, _ = laws.drawn(algebra)
    if not np.allclose(laws.numeric(share)(a, laws.numeric(algebra.add)(a, b)), laws.numeric(slope)(a, b)):
        raise refusal
    # Where the quotient has no value, as for a root at 0, the term gets no gradient.
    return call("if_less", call("abs", share), Number(math.inf), share, Number(0.0))
