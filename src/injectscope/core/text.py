"""Wording helpers, and the escaping that keeps hostile text inert in a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Control codes but for tab and newline, direction overrides, and lone surrogates.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """`text` with every character that could steer a terminal spelled as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: str, length: int = 60) -> str:
    """The start of `text` on one line."""
    line = " ".join(text[: length * 8].split())
    return line if len(line) <= length else line[: length - 1] + "…"


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def listing(items: Iterable[str], joiner: str = "and") -> str:
    """`a, b and c`."""
    *rest, last = list(items) or [""]
    return f"{', '.join(rest)} {joiner} {last}" if rest else last
