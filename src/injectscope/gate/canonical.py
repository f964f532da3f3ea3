"""One spelling for a text, whatever its spacing, case, look-alike letters or YAML folding."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from array import array
from collections.abc import Sequence
from typing import NamedTuple

_LOOK_ALIKES = str.maketrans(
    "АВЕКМНОРСТУХІЈЅԚԜавекмнорстухіјѕԛԝһԁӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορτυχıɡ‐‑‒–—−‘’“”",  # noqa: RUF001
    "abekmhopctyxijsqwabekmhopctyxijsqwhdlabezhikmnoptyxaikvoptuxig------''\"\"",
)
_PIECES = re.compile(
    r"(?P<plain>[!-&(-\[\]-~]+(?: [!-&(-\[\]-~]+)*)"
    r"|(?P<fold>\\\r?\n[ \t]*)"
    r"|(?P<space>\s+|\\[nrt _NLP])"
    r"|\\(?P<code>x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})"
    r"|\\(?P<escaped>[\"'\\/])|(?P<quote>'+)|.",
    re.DOTALL,
)


class Folded(NamedTuple):
    text: str
    starts: Sequence[int]
    """Where each character began in the original, and then the original's length."""

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        return self.starts[start], max(self.starts[end], self.starts[end - 1] + 1)


@functools.lru_cache(maxsize=2048)
def fold(text: str) -> Folded:
    parts: list[str] = []
    starts = array("I")
    for piece in _PIECES.finditer(text):
        if piece.lastgroup == "plain":
            parts.append(piece[0].lower())
            starts.extend(range(*piece.span()))
            continue
        for character in _spelling(piece):
            if character != " " or (parts and parts[-1] != " "):
                parts.append(character)
                starts.append(piece.start())
    starts.append(len(text))
    return Folded("".join(parts).rstrip(" "), starts)


def canonical(text: str) -> str:
    return fold(text).text


def skeleton(text: str) -> str:
    """The canonical form's letters and digits alone."""
    return re.sub(r"[\W_]+", "", canonical(text))


def _spelling(piece: re.Match[str]) -> str:
    match piece.lastgroup:
        case "fold":
            return ""
        case "space":
            return " "
        case "quote":
            return "'"
        case "escaped":
            return piece["escaped"]
        case "code":
            return _letters(chr(min(int(piece["code"][1:], 16), sys.maxunicode)))
    return _letters(piece[0])


@functools.lru_cache(maxsize=4096)
def _letters(character: str) -> str:
    """Without accents, zero-width characters and soft hyphens, and with look-alikes as Latin."""
    if character.isspace():
        return " "
    parts = unicodedata.normalize("NFKD", character)
    kept = "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Cf"))
    return kept.translate(_LOOK_ALIKES).casefold().translate(_LOOK_ALIKES)
