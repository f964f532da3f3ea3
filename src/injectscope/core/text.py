"""Wording helpers, and the escaping that keeps hostile text inert in a terminal."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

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


def some(names: Sequence[str], most: int = 3) -> str:
    """As `listing`, with those past the first few only counted."""
    rest = len(names) - most
    return f"{', '.join(names[:most])} and {rest:,} more" if rest > 0 else listing(names)


def storable(text: str) -> str:
    """Without half a surrogate pair, which a model or template can write and no file can hold."""
    return text.encode(errors="replace").decode()


def differing_span(text: str, other: str) -> tuple[int, int]:
    """Where `text` has more than the start and the end that it shares with `other`."""
    start = len(os.path.commonprefix([text, other]))  # noqa: RUF071 (texts, not paths)
    same_end = len(os.path.commonprefix([text[start:][::-1], other[start:][::-1]]))  # noqa: RUF071
    return start, len(text) - same_end
