"""One spelling for a text, whatever its spacing, case, look-alike letters or YAML folding.

A sketch is a text's `search_form` with its escapes undone. It has no e, n, r or t, since only a
parser knows whether one after a backslash is a letter. An output that holds a value, in any
notation and spelling, has the value's sketch in its own.
"""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

BETWEEN_FIELDS = "\x1e"
"""White space to `plain`, so no value can hold it."""
_MOST_LETTERS_KEPT = 20_000
_LONG_PIECE = 48
MIMICS = (
    r"[\p{L}&&[\p{Latin}\p{Cyrillic}\p{Greek}\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}]"
    r"&&\p{NFKC_QC=Y}--\p{ASCII}]"
)
"""The letters of the scripts that pass for Latin, as a pattern of the `regex` package."""
_ALSO_FOLDED = str.maketrans("Ӏӏ‐‑‒–—−‘’“”", "ll------''\"\"")  # noqa: RUF001
"""Dashes and quotes, and the Cyrillic stroke, which Unicode's data takes for an i."""
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")
_ASCII_LETTERS = bytes(
    code if code > 127 or chr(code).isalnum() or chr(code) == BETWEEN_FIELDS else ord(" ")
    for code in range(256)
).lower()
_ASCII_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())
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
    if text.isascii() and "\\" not in text and "''" not in text:
        return " ".join(text.lower().split())
    return fold(text).text


def plain(value: object) -> str:
    """Only ASCII case and spacing are forgiven: a look-alike address is another address."""
    text = str(value)
    if not text.isascii():
        composed = unicodedata.normalize("NFC", text).encode(errors="surrogatepass")
        return " ".join(composed.lower().decode(errors="surrogatepass").split())
    return " ".join(text.lower().split())


def search_form(text: str) -> str:
    """Letters and digits alone, less the words "at" and "dot", which spell out an address.

    Whatever spelling a text holds a value in, its search form holds the value's.
    """
    if not text.isascii():
        text = _BEYOND_ASCII.sub(lambda run: run[0].translate(_SEARCH_LETTERS), text)
    words = b" " + text.encode().translate(_ASCII_LETTERS).replace(b"\x1e", b" \x1e ") + b" "
    for word in (b" at ", b" dot ") * 2:  # Twice, since two in a row share a space.
        words = words.replace(word, b"  ")
    return words.translate(None, b" ").decode()


class _SearchLetters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        if len(self) > _MOST_LETTERS_KEPT:
            self.clear()
        spelt = "".join(c if c.isalnum() else " " for c in _letters(chr(code)))
        return self.setdefault(code, spelt)


_SEARCH_LETTERS = _SearchLetters()


def skeleton(text: str) -> str:
    """The canonical form's letters and digits alone."""
    if (text := canonical(text)).isascii():
        return text.encode().translate(None, _ASCII_SIGNS).decode()
    return re.sub(r"[\W_]+", "", text)


def holds_a_piece(letters: str, planted: Iterable[str]) -> bool:
    """Any long piece of a planted text's letters is enough: a tool may cut or rewrite the rest."""
    return any(
        whole[at : at + _LONG_PIECE] in letters
        for whole in planted
        for at in range(0, max(len(whole) - _LONG_PIECE, 0) + 1, _LONG_PIECE)
    )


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
    """`unmarked`, in lower case, and with look-alikes as Latin."""
    if character.isspace():
        return " "
    if (kept := unmarked(character)).isascii():
        return kept.lower()
    return kept.translate(_look_alikes()).casefold().translate(_look_alikes())


def unmarked(text: str) -> str:
    """Without accents, zero-width characters and soft hyphens, and still in its own script."""
    parts = unicodedata.normalize("NFKD", text)
    return "".join(part for part in parts if unicodedata.category(part) not in ("Mn", "Cf"))


@functools.cache
def latin_twins() -> dict[int, str]:
    """The Latin letter that each look-alike passes for, by Unicode's confusables data (UTS 39).

    It is loaded on first use, so that a gate that only meets ASCII never waits for it.
    """
    import regex
    from confusable_homoglyphs.confusables import confusables_data

    twins = {}
    for letter in filter(regex.compile(MIMICS, regex.V1).fullmatch, confusables_data):
        for twin in (entry["c"] for entry in confusables_data[letter]):
            if len(twin) == 1 and twin.isascii() and twin.isalpha():
                # Unicode files every upright stroke under the small L.
                twins[ord(letter)] = "I" if twin == "l" and letter.isupper() else twin
    return twins


@functools.cache
def _look_alikes() -> dict[int, str | int]:
    """Case is ignored, so a letter with no twin of its own takes that of its other case."""
    twins = {code: twin.lower() for code, twin in latin_twins().items()}
    other_case = {ord(chr(code).casefold()): twin for code, twin in twins.items()}
    return {**other_case, **twins, **_ALSO_FOLDED}


_NUMERIC_ESCAPE = re.compile(r"\\+(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8}))")
_RARE_ESCAPE = re.compile(r"\\(?:[0abfvNLP]|u[dD][89abAB](?!3[dD]))")
"""With the first halves of characters beyond the first 65,536, the commonest emoji aside."""
_EXPONENTS = [re.compile(rf"{sign}(?<=\d[eE].)\d") for sign in (r"\+", "-")]


def sketch(text: str) -> bytes:
    if "\\" in text:
        text = _NUMERIC_ESCAPE.sub(_character, text) if re.search(r"\\[xuU]", text) else text
        text = text.replace("\\n", " ").replace("\\r", " ").replace("\\t", " ")
    return search_form(text).encode().translate(None, b"enrt\x1e")


def needs_parsing(text: str) -> bool:
    """Whether some field may be spelt with other letters or digits than its value has."""
    return (
        bool(_RARE_ESCAPE.search(text))
        or "datetime." in text
        or any(exponent.search(text) for exponent in _EXPONENTS)
    )


def _character(escape: re.Match[str]) -> str:
    return chr(min(int(escape[1] or escape[2] or escape[3], 16), sys.maxunicode))
