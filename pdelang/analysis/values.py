"""Reading the concrete value that a position expects: a number, a choice, or a call's arguments.

An argument that has no value yet is given the position's example, and is never refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from pdelang.analysis import limits, vocabulary
from pdelang.analysis.freezing import value_at
from pdelang.analysis.ledger import Channels
from pdelang.analysis.scope import Scope, Variable
from pdelang.errors import SpecError
from pdelang.grammar import syntax
from pdelang.grammar.parser import parse_expression
from pdelang.grammar.spelling import listing, suggestion


@dataclass(frozen=True)
class Quantity:
    """The numbers that a position accepts. `hint` gives notes for a value that it refuses."""

    name: str
    expected: str
    accepts: Callable[[float], bool]
    example: float
    hint: Callable[[float], tuple[str, ...]] = lambda value: ()


def count(name: str, most: int, example: int) -> Quantity:
    return Quantity(
        name, f"a whole number from 1 to {most}", lambda n: n % 1 == 0 and 1 <= n <= most, example
    )


def diameter(name: str, most: int = limits.MAX_WINDOW) -> Quantity:
    return Quantity(name, f"an odd whole number from 1 to {most}", lambda n: n % 2 == 1 and 1 <= n <= most, 5)


def scale(name: str) -> Quantity:
    low, high = 1 / limits.MAX_SCALE, limits.MAX_SCALE
    return Quantity(name, f"positive, from {low:g} to {high:g}", lambda value: low <= value <= high, 1)


def finite(name: str, example: float) -> Quantity:
    return Quantity(name, "finite", math.isfinite, example)


_CHANNELS = count("a number of channels", limits.MAX_CHANNELS, 4)


def number(scope: Scope, node: syntax.Expression, quantity: Quantity) -> float:
    result, assumed = _read_number(scope, node, quantity)
    scope.ledger.provisional |= assumed
    return result


def channels(scope: Scope, node: syntax.Expression) -> Channels:
    result, assumed = _read_number(scope, node, _CHANNELS)
    return Channels(int(result), assumed)


def _read_number(scope: Scope, node: syntax.Expression, quantity: Quantity) -> tuple[float, bool]:
    ledger = scope.ledger
    value = scope.value(node)
    if varying := sorted(map(str, value.free_symbols - ledger.unknowns)):
        raise SpecError(
            f"{quantity.name} must be a constant, but it depends on {listing(varying)}", node.span
        )
    if value.is_Symbol:
        ledger.examples.setdefault(value, quantity.example)
    examples = {symbol: ledger.examples.get(symbol, math.nan) for symbol in value.free_symbols}
    result = value_at(value, {s: math.nan if isinstance(v, str) else v for s, v in examples.items()})
    if quantity.accepts(result):
        return result, bool(examples)
    if examples:
        return quantity.example, True
    message = f"{quantity.name} must be {quantity.expected}, not {result:.12g}"
    raise SpecError(message, node.span, quantity.hint(result))


def is_unknown(scope: Scope, node: syntax.Expression, example: str) -> bool:
    """Whether the node is an argument without a value. If so, `example` is noted as standing in for it."""
    chosen, inner = scope.resolve(node)
    variable = inner.names.get(chosen.text)
    if not isinstance(variable, Variable) or variable.symbol not in scope.ledger.unknowns:
        return False
    scope.ledger.examples.setdefault(variable.symbol, example)
    scope.ledger.provisional = True
    return True


def choice(
    scope: Scope,
    node: syntax.Expression,
    kind: str,
    options: Collection[str],
    example: str,
    unsupported: Collection[str] = (),
) -> tuple[syntax.Expression, Scope]:
    """A name or a call that starts with one of `options`, and the scope of its arguments."""
    chosen, inner = scope.resolve(node)
    if is_unknown(scope, node, example):
        return parse_expression(example, "<example>"), inner
    if vocabulary.head(chosen) not in options:
        raise vocabulary.unknown_word(kind, vocabulary.head(chosen), node, options, unsupported)
    return chosen, inner


def word(
    scope: Scope,
    node: syntax.Expression,
    kind: str,
    options: Sequence[str],
    unsupported: Collection[str] = (),
) -> str:
    """A choice without arguments. The first option is the example."""
    chosen, _ = choice(scope, node, kind, options, options[0], unsupported)
    arguments(chosen)
    return vocabulary.head(chosen)


def truth(scope: Scope, node: syntax.Expression | None) -> bool:
    return node is not None and word(scope, node, "truth value", ("false", "true")) == "true"


def numbers(scope: Scope, node: syntax.Expression, quantity: Quantity) -> float | tuple[float, ...]:
    """One number, or a list of them."""
    resolved, inner = scope.resolve(node)
    if isinstance(resolved, syntax.Items):
        return tuple(number(inner, item, quantity) for item in resolved.items)
    return number(scope, node, quantity)


def arguments(
    node: syntax.Expression, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> dict[str, syntax.Expression]:
    """Bind a call's arguments as Python does. A bare name is a call without any."""
    function, names = vocabulary.head(node), [*required, *optional]
    usage = f"`{function}` takes {listing(names) or 'no arguments'}"
    bound: dict[str, syntax.Expression] = {}
    named = False
    for position, argument in enumerate(node.arguments if isinstance(node, syntax.Call) else ()):
        if keyword := argument.keyword:
            named = True
            if keyword.text not in names:
                notes = (*suggestion(keyword.text, names), usage)
                raise SpecError(f"`{function}` has no argument `{keyword.text}`", keyword.span, notes)
            if keyword.text in bound:
                raise SpecError(f"the argument `{keyword.text}` is given twice", keyword.span)
        elif named:
            raise SpecError("a positional argument cannot follow a named one", argument.value.span)
        elif position >= len(names):
            raise SpecError(f"too many arguments for `{function}`", argument.value.span, (usage,))
        bound[keyword.text if keyword else names[position]] = argument.value
    if missing := [name for name in required if name not in bound]:
        raise SpecError(f"`{function}` is missing {listing(missing)}", node.span, (usage,))
    return bound
