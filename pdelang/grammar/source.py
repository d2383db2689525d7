"""A spec's text, and positions in it."""

from __future__ import annotations

import bisect
import itertools
import re

from pdelang.errors import Span


class Source:
    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines[:-1])]
        # Comments are blanked, not cut, so that offsets in the code are offsets in the lines.
        blanked = (line.partition("#")[0].ljust(len(line)) for line in self.lines)
        self.code = "\n".join(blanked).replace("\N{MINUS SIGN}", "-")

    def span(self, start: int, end: int) -> Span:
        row = bisect.bisect_right(self._starts, start) - 1
        line, column = self.lines[row], start - self._starts[row]
        return Span(self.file, row + 1, column + 1, min(end - start, len(line) - column), line)

    def offset(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def excerpt(self, start: int, end: int) -> str:
        return " ".join(self.code[start:end].split())
