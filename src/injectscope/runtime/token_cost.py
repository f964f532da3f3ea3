"""Telling from token counts alone whether a string reaches the model as one token."""

from __future__ import annotations

from collections.abc import Sequence

REPEATS = (4, 8)
"""A string is sent this many times over, because its edges merge with the text around it."""
WORD = " the"
"""One token in any vocabulary, so its cost is how often the template writes the field."""


def slope(counts: Sequence[int | None]) -> float | None:
    """Tokens for each repeat, from the prompt's length at each of `REPEATS`."""
    few, many = counts
    return None if few is None or many is None else (many - few) / (REPEATS[1] - REPEATS[0])


def is_one_token(word: float | None, marker: float | None, twin: float | None) -> bool:
    """Being cheaper than its twin is not enough: an escaped marker is that too."""
    if word is None or marker is None or twin is None:
        return False
    return word >= 1 and word.is_integer() and marker == word and twin >= marker + 1
