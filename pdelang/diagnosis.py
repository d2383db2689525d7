"""All of a spec's errors.

After each error its statement is blanked out, with those that depend on it, and the rest is checked again.
"""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pdelang.analysis import vocabulary
from pdelang.errors import SpecError, TimeLimitError, UnusedError
from pdelang.grammar.parser import KEYWORDS, MAX_CHARACTERS, parse
from pdelang.grammar.source import Source
from pdelang.spec import Spec

MAX_ERRORS = 20

_WORD = re.compile(r"[^\W\d]\w*")
_NAMING = ("const", "param", "vector", "metric", "let", "term", "semiring")
# Steps depend on these as on names. The shape is that of `u`, which some steps change.
_GEOMETRY = frozenset({"<group>", "<space>"})
_SHAPE = "<shape>"
_KEEP_SHAPE = ("du", "u", "let", "batchnorm", "pool", "resample", "mix", "convolve")


@dataclass(eq=False)
class _Statement:
    """`block` is the body of a layer or a semiring, which `end` includes."""

    start: int
    end: int
    text: str
    block: list[_Statement] = field(default_factory=list)
    # Where the block opens, if it never closes.
    unclosed: int | None = None

    @cached_property
    def words(self) -> list[str]:
        return _WORD.findall(self.text) or [""]

    @cached_property
    def kind(self) -> str:
        """The first word, as it was probably meant."""
        word = self.words[0]
        if word in ("du", "u"):
            return word
        return next(iter(difflib.get_close_matches(word.lower(), [*KEYWORDS, *vocabulary.STEPS], 1)), word)

    @property
    def defines(self) -> set[str]:
        if self.kind in _NAMING:
            return set(self.words[1:2])
        if self.kind in KEYWORDS:
            return {f"<{self.kind}>"}
        if self.kind in _KEEP_SHAPE:
            return set()
        return {_SHAPE, *(_WORD.findall(self.text.partition("=")[0]) if "=" in self.text else ())}

    @property
    def needs(self) -> set[str]:
        words = set(self.words[2:] if self.kind in _NAMING else self.words[1:])
        if self.kind in ("vector", "metric"):
            return words | _GEOMETRY | {_SHAPE}
        if self.kind in KEYWORDS and self.kind not in ("let", "du/dt"):
            return words
        evolves = self.kind in ("du", "du/dt") or words & {*vocabulary.TERMS}
        timing = {"<window>", "<time>", "<steps>"} if evolves else set()
        return words | _GEOMETRY | timing | {_SHAPE, "<spacing>"}


def diagnose(text: str, file: str, first: SpecError) -> list[SpecError]:
    """The errors of a spec that was refused with `first`, in the order of the text."""
    if len(text) > MAX_CHARACTERS or isinstance(first, TimeLimitError):
        return [first]
    source = Source(text, file)
    items = _statements(source.code)
    faulty: set[_Statement] = set()
    found = itertools.chain(_syntax_errors(source, items, faulty), _other_errors(source, items, faulty))
    errors = []
    for error in itertools.islice(found, MAX_ERRORS):
        line = source.lines[error.line - 1] if error.span.file == file else error.span.source_line
        errors.append(
            type(error)(error.message, dataclasses.replace(error.span, source_line=line), error.notes)
        )
    return sorted(errors, key=lambda error: (error.line, error.column)) or [first]


def _syntax_errors(source: Source, items: list[_Statement], faulty: set[_Statement]) -> Iterator[SpecError]:
    for item in items:
        if item.unclosed is not None:
            faulty.add(item)
            yield SpecError("this `{` is never closed", source.span(item.unclosed, item.unclosed + 1))
        before = source.span(item.start, item.end)
        while item not in faulty:
            code = _without(source.code, faulty & {*item.block})[item.start : item.end]
            try:
                parse("\n" * (before.line - 1) + " " * (before.column - 1) + code, source.file)
                break
            except SpecError as error:
                culprit = _culprit(error, source, item)
                faulty.add(item if culprit in faulty else culprit)
                yield error


def _other_errors(source: Source, items: list[_Statement], faulty: set[_Statement]) -> Iterator[SpecError]:
    while True:
        blanked = set(_blanked(items, faulty, set()))
        try:
            Spec(_without(source.code, blanked), source.file)
            return
        except SpecError as error:
            if error.span.file != source.file:
                yield error
                return
            place = source.offset(error.line, error.column)
            item = next((one for one in items if one.start <= place <= one.end), None)
            if item is None or item in blanked:
                return
            culprit = _culprit(error, source, item)
            if not _follows_from(error, culprit, blanked & {*item.block} if item.block else blanked):
                yield error
            if culprit in blanked or isinstance(error, TimeLimitError):
                return
            faulty.add(culprit)


def _culprit(error: SpecError, source: Source, item: _Statement) -> _Statement:
    place = source.offset(error.line, error.column)
    inner = item.block if item.kind == "layer" else []
    return next((one for one in inner if one.start <= place <= one.end), item)


def _without(code: str, statements: set[_Statement]) -> str:
    for one in statements:
        code = code[: one.start] + re.sub(r"[^\n]", " ", code[one.start : one.end]) + code[one.end :]
    return code


def _follows_from(error: SpecError, culprit: _Statement, blanked: set[_Statement]) -> bool:
    """Whether the error only says that something lost its use when `blanked` went."""
    if not isinstance(error, UnusedError):
        return False
    if culprit.kind not in _NAMING:
        return bool(blanked)
    return any(culprit.defines & set(one.words) for one in blanked)


def _blanked(statements: list[_Statement], faulty: set[_Statement], lost: set[str]) -> Iterator[_Statement]:
    """The faulty statements, and those that need what a blanked one defines."""
    for one in statements:
        is_layer = one.kind == "layer"
        if one in faulty or one.needs & lost:
            yield one
            # The shape starts afresh in each layer, so a stray step outside one costs nothing.
            lost |= one.defines - (set() if "<layer>" in lost else {_SHAPE, "<layer>"})
        elif is_layer:
            yield from _blanked(one.block, faulty, lost | {"<layer>"})
        else:
            lost -= one.defines


def _statements(code: str) -> list[_Statement]:
    """Splits the code as the parser would, but takes any text."""
    items: list[_Statement] = []
    start, depth, inside = 0, 0, False
    for mark in re.finditer(r"[][(){}\n]|\Z", code):
        text = code[start : mark.start()]
        depth = max(depth + (mark[0] in ("(", "[")) - (mark[0] in (")", "]")), 0)
        if mark[0] in ("(", "[", ")", "]") or (
            mark[0] == "\n" and (depth or text.rstrip().endswith(tuple("=+-*/^")))
        ):
            continue
        statement = _Statement(mark.start() - len(text.lstrip()), mark.start(), text.strip())
        if statement.text:
            # Where a `}` is missing, the next layer still stands by itself.
            inside = inside and statement.words[0] != "layer"
            (items[-1].block if inside else items).append(statement)
        if mark[0] == "{" and items:
            inside, items[-1].unclosed = True, mark.start()
        elif mark[0] in ("{", "}") and not inside:
            items.append(_Statement(mark.start(), mark.end(), mark[0]))
        if inside:
            items[-1].end = mark.end()
            items[-1].unclosed = None if mark[0] == "}" else items[-1].unclosed
        start, depth, inside = mark.end(), 0, inside and mark[0] != "}"
    return items
