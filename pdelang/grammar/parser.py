"""The LALR parser, and its syntax errors."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator
from importlib import resources
from typing import cast

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from pdelang.errors import SpecError
from pdelang.grammar import syntax
from pdelang.grammar.builder import build
from pdelang.grammar.source import Source
from pdelang.grammar.spelling import suggestion

MAX_CHARACTERS = 100_000

KEYWORDS = (
    "layer", "term", "semiring", "group", "space", "window", "boundary", "spacing", "time", "steps",
    "const", "param", "vector", "metric", "let", "du/dt",
)  # fmt: skip
_EXPECTED = {
    "NUMBER": "an expression",
    "NAME": "a name",
    "EQUAL": "`=`",
    "COMMA": "`,`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "LPAR": "`(`",
    "LBRACE": "`{`",
    "RBRACE": "`}`",
    "_NEWLINE": "the end of the line",
}


class _JoinLines(PostLex):
    """Drops line ends inside brackets, and after `=`, an operator or another line end."""

    always_accept = ("_NEWLINE",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth, continues = 0, True
        for token in stream:
            if token == "\n" and (depth > 0 or continues):
                continue
            depth += (token in ("(", "[")) - (token in (")", "]"))
            continues = token in ("=", "+", "-", "*", "/", "^", "**", "\n")
            yield token


@functools.cache
def _parser() -> Lark:
    grammar = resources.files("pdelang.grammar").joinpath("pde.lark").read_text(encoding="utf-8")
    return Lark(
        grammar, parser="lalr", start=["file", "expression"], postlex=_JoinLines(), propagate_positions=True
    )


def parse(text: str, file: str) -> tuple[syntax.Item, ...]:
    return cast(tuple[syntax.Item, ...], _parse(text, file, "file"))


def parse_expression(text: str, file: str) -> syntax.Expression:
    return cast(syntax.Expression, _parse(text.strip(), file, "expression"))


def _parse(text: str, file: str, start: str) -> object:
    if len(text) > MAX_CHARACTERS:
        span = Source(text[:80], file).span(0, 1)
        raise SpecError(f"the text is longer than the limit of {MAX_CHARACTERS:,} characters", span)
    source = Source(text, file)
    try:
        tree = _parser().parse(source.code, start=start)
    except UnexpectedCharacters as error:
        raise _stray_character(source, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        raise _stray_token(source, error) from None
    return build(tree, source)


def _stray_character(source: Source, position: int) -> SpecError:
    character = source.code[position]
    name = unicodedata.name(character, f"U+{ord(character):04X}")
    shown = f"`{character}` ({name})" if character.isprintable() else name
    return SpecError(f"unexpected character {shown}", source.span(position, position + 1))


def _stray_token(source: Source, error: UnexpectedToken) -> SpecError:
    token = error.token
    start, end = token.start_pos or 0, token.end_pos or 0
    span = source.span(start, end)
    found = {"$END": "end of the text", "_NEWLINE": "end of the line"}.get(token.type, f"`{token}`")

    accepted = set(error.accepts or error.expected)
    if "WINDOW" in accepted:
        wanted = ["a statement", *(["`}`"] if "RBRACE" in accepted else [])]
    elif "NUMBER" in accepted:
        wanted = [_EXPECTED["NUMBER"]]
    else:
        wanted = [description for kind, description in _EXPECTED.items() if kind in accepted]
    notes = [f"expected {' or '.join(wanted)}"] if wanted else []

    first_word = re.match(r"\s*([\w/]+)", span.source_line)
    if first_word and first_word[1] not in KEYWORDS:
        notes += [f"for `{first_word[1]}`, {note}" for note in suggestion(first_word[1], KEYWORDS)]
    if "WINDOW" in accepted and token in ("+", "-", "*", "/"):
        notes.append("to continue a statement, put the operator at the end of the line before")
    for opening, closing in ("()", "[]", "{}"):
        if source.code.count(opening) > source.code.count(closing):
            notes.append(f"a `{opening}` is never closed")
    return SpecError(f"unexpected {found}", span, tuple(notes))
