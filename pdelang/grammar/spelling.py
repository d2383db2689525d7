"""Suggestions for misspelt words."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggestion(word: str, known: Iterable[str]) -> tuple[str, ...]:
    """A note that offers the nearest known word, if one is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known if candidate != word}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return tuple(f"did you mean `{by_lower_case[match]}`?" for match in nearest)


def listing(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)
