"""From lark's parse tree to the syntax tree."""

from __future__ import annotations

import unicodedata
from typing import Any

from lark import Token, Tree

from pdelang.errors import SpecError
from pdelang.grammar import syntax
from pdelang.grammar.source import Source

MAX_DEPTH = 100
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "**": "pow"}


def build(tree: Tree[Token], source: Source, depth: int = 0) -> Any:
    if tree.meta.empty:
        return ()
    span = source.span(tree.meta.start_pos, tree.meta.end_pos)
    if depth > MAX_DEPTH:
        raise SpecError(f"this expression nests more than {MAX_DEPTH} operations, which is the limit", span)
    parts: list[Any] = [
        build(part, source, depth + 1) if isinstance(part, Tree) else part for part in tree.children
    ]
    text = source.excerpt(tree.meta.start_pos, tree.meta.end_pos)

    match str(tree.data), parts:
        case "name", _:
            if not text.isidentifier():
                raise SpecError(f"`{text}` is not a valid name", span, ("write powers with `^`",))
            # Python normalises keyword arguments and attributes in this way.
            return syntax.Name(span, unicodedata.normalize("NFKC", text))
        case "number", _:
            return syntax.Number(span, text)
        case "items", _:
            return syntax.Items(span, text, tuple(parts))
        case "unary", [sign, operand]:
            return operand if sign == "+" else syntax.Operation(span, text, "neg", (operand,))
        case "binary", [left, operator, right]:
            return syntax.Operation(span, text, _OPERATORS[operator], (left, right))
        case "argument", [*keyword, value]:
            return syntax.Argument(keyword[0] if keyword else None, value)
        case "call", [function, *arguments]:
            return syntax.Call(span, text, function, tuple(arguments))
        case "setting", [keyword, value]:
            return syntax.Setting(span, text, str(keyword), value)
        case "declaration", ["param", name, *initial]:
            return syntax.Param(span, text, name, initial[-1] if initial else None)
        case "declaration", ["let", name, _, value]:
            return syntax.Assignment(span, text, name, value, declares=True)
        case "declaration", [keyword, name, _, value]:
            return syntax.Declaration(span, text, str(keyword), name, value)
        case "assignment", [name, value]:
            return syntax.Assignment(span, text, name, value, declares=False)
        case "evolution", [value]:
            return syntax.Evolution(span, text, value)
        case "parameter", [name, default]:
            return syntax.Parameter(name, default)
        case "layer", [name, parameters, *body]:
            return syntax.Layer(name, parameters, tuple(body))
        case "term" | "law", [name, parameters, value]:
            return syntax.Definition(name, parameters or (), value)
        case "semiring", [name, *laws]:
            return syntax.Semiring(name, tuple(laws))
    # The remaining rules, `file` and `parameters`, are plain sequences.
    return tuple(parts)
