"""Expressions, tables and users' text as C++."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pdelang.codegen.derivatives import derivative
from pdelang.expression import LARGEST_UNROLLED_POWER, Call, Entry, Expression, Input, Number, call, functions

_OPERATORS = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}
_FUNCTIONS = {"abs": "fabs", "min": "minimum", "max": "maximum"}
_UNARY, _ATOM = 3, 4


def comment(text: str) -> str:
    """Text that cannot leave a `//` comment: no line break, backslash, trigraph or direction mark."""
    return re.sub(r"[^\w !\"#%&'()*+,\-./:;<=>\[\]^{|}~]", " ", text).strip()


def identifier(name: str) -> str:
    """A name's ASCII spelling. Distinct names stay distinct, and callers add a prefix."""
    return re.sub(r"[^A-Za-z0-9]", lambda found: "__" if found[0] == "_" else f"_u{ord(found[0]):x}_", name)


def entry_name(entry: Entry) -> str:
    return f"p_{identifier(entry.parameter)}_{entry.index}"


def literal(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    if math.isnan(value):
        return "(INFINITE - INFINITE)"
    return {math.inf: "INFINITE", -math.inf: "-INFINITE"}.get(value, repr(float(value)))


def table(values: Sequence[object]) -> str:
    """The braces that initialise an array, a line to a row."""
    rows = [_braces(row) for row in values]
    # A short row is never broken, as its spaces are hidden from the wrapping.
    short = max(map(len, rows)) < 24
    lines = [", ".join(row.replace(" ", "~") for row in rows)] if short else [f"{row}," for row in rows]
    wrapped = [textwrap.fill(line, 108, initial_indent="    ", subsequent_indent="    ") for line in lines]
    return "{\n" + "\n".join(wrapped).replace("~", " ") + "\n}"


def _braces(value: object) -> str:
    if isinstance(value, int | float):
        return literal(value)
    assert isinstance(value, Iterable)
    return "{" + ", ".join(map(_braces, value)) + "}"


@dataclass(frozen=True)
class Printed:
    """Declarations of the shared subexpressions, and the results written in terms of them."""

    declarations: str
    results: list[str]
    functions: list[str]


def print_with_slopes(
    values: Sequence[Expression], variables: Sequence[Entry | Input], kind: str, inputs: Sequence[str] = ()
) -> Printed:
    """Prints each value, followed by its derivative by each variable.

    `kind` is the C++ type to compute in, `double` or `pack`. `inputs` names each `Input`.
    """
    rows = [(value, *(derivative(value, variable) for variable in variables)) for value in values]
    unrolled = [_unroll_powers(result) for row in rows for result in row]
    uses: Counter[Expression] = Counter()
    pending = list(unrolled)
    while pending:
        node = pending.pop()
        uses[node] += 1
        if uses[node] == 1 and isinstance(node, Call):
            pending.extend(node.arguments)
    names: dict[Expression, str] = {}
    declarations: list[str] = []

    def show(node: Expression, context: int = 0) -> str:
        if node in names:
            return names[node]
        text, precedence = spell(node)
        if isinstance(node, Call) and uses[node] > 1:
            names[node] = f"t{len(names)}"
            declarations.append(f"const {kind} {names[node]} = {text};")
            return names[node]
        return f"({text})" if precedence < context else text

    def spell(node: Expression) -> tuple[str, int]:
        match node:
            case Number(value) if kind == "pack":
                return f"splat({literal(float(value))})", _ATOM
            case Number(value):
                return literal(float(value)), _UNARY if math.copysign(1, value) < 0 else _ATOM
            case Entry():
                return entry_name(node), _ATOM
            case Input(index):
                return inputs[index], _ATOM
            case Call("neg", (operand,)):
                return f"-{show(operand, _ATOM)}", _UNARY
            case Call("if_less", (a, b, then, otherwise)):
                return f"{show(a, 1)} < {show(b, 1)} ? {show(then, 1)} : {show(otherwise, 1)}", 0
            case Call(function, (a, b)) if function in _OPERATORS:
                sign, precedence = _OPERATORS[function]
                return f"{show(a, precedence)} {sign} {show(b, precedence + 1)}", precedence
        arguments = ", ".join(show(argument) for argument in node.arguments)
        return f"{_FUNCTIONS.get(node.function, node.function)}({arguments})", _ATOM

    texts = [show(result) for result in unrolled]
    return Printed("\n".join(declarations), texts, functions(*unrolled))


def _unroll_powers(node: Expression) -> Expression:
    if not isinstance(node, Call):
        return node
    arguments = tuple(map(_unroll_powers, node.arguments))
    match node.function, arguments:
        case "pow", (base, Number(power)) if power in range(1, LARGEST_UNROLLED_POWER + 1):
            product = base
            for _ in range(int(power) - 1):
                product = call("mul", product, base)
            return product
    return Call(node.function, arguments)
