"""The exceptions that users see."""

from __future__ import annotations

from dataclasses import dataclass


class Error(Exception):
    """The base of every error that pdelang raises."""


class InputError(Error, ValueError):
    """A tensor or an option does not fit the layer that it was given to."""


class BackendError(Error, RuntimeError):
    """A kernel could not be compiled, loaded or launched."""


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a spec. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    source_line: str

    def render(self, message: str) -> str:
        before = self.source_line[: self.column - 1].expandtabs(4)
        caret = " " * len(before) + "^" * max(self.length, 1)
        shown = self.source_line.expandtabs(4)
        return f"{self.file}:{self.line}:{self.column}: {message}\n    {shown}\n    {caret}"


class SpecError(Error):
    """A spec, or a layer's argument, is refused."""

    def __init__(self, message: str, span: Span, notes: tuple[str, ...] = ()) -> None:
        super().__init__(message, span, notes)
        self.message = message
        self.span = span
        self.notes = notes
        self.line = span.line
        self.column = span.column

    def __str__(self) -> str:
        return "\n  ".join([self.span.render(f"error: {self.message}"), *self.notes])


class EquivarianceError(SpecError):
    """A layer does not commute with its group, or could not be proved to."""


class UnusedError(SpecError):
    """Nothing uses a declaration or a result, or there is nothing to use."""


class TimeLimitError(SpecError):
    """A check took too long."""
