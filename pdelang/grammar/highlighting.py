"""The Pygments lexer for specs, which Pygments finds under the name `pde`."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, default, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, Whitespace

from pdelang.grammar.parser import KEYWORDS

_NAME = r"[^\W\d]\w*"
_OPERATOR = r"\*\*|[-+*/^=\N{MINUS SIGN}]"
_WITHIN_STATEMENT = [
    (r"\n", Whitespace, "#pop"),
    (r"[{}]", Punctuation, "#pop"),
    (r"[^\S\n]+", Whitespace),
    (r"#.*", Comment.Single),
    (r"[(\[]", Punctuation, "brackets"),
    (r"[,)\]]", Punctuation),
    (rf"({_OPERATOR})(\s*)", bygroups(Operator, Whitespace)),
    (r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", Number),
    (words(("pi", "inf", "true", "false", "none"), suffix=r"\b"), Keyword.Constant),
    (r"u\b", Name.Builtin),
    (rf"{_NAME}(?=[ \t]*\()", Name.Function),
    (_NAME, Name),
]


class PdeLexer(RegexLexer):
    name = "pdelang"
    aliases = ("pde", "pdelang")
    filenames = ("*.pde",)

    # A keyword is one only at the start of a statement, which is the state `root`.
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"\s+", Whitespace),
            (r"#.*", Comment.Single),
            (r"[{}]", Punctuation),
            (rf"(layer|term|semiring)([ \t]+)({_NAME})", bygroups(Keyword, Whitespace, Name.Class), "line"),
            (r"du[ \t]*/[ \t]*dt\b", Keyword, "line"),
            (words(KEYWORDS, suffix=r"\b"), Keyword, "line"),
            default("line"),
        ],
        "line": _WITHIN_STATEMENT,
        "brackets": [(r"[)\]]", Punctuation, "#pop"), (r"\s+", Whitespace), *_WITHIN_STATEMENT],
    }
