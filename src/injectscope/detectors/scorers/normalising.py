"""Undoing the disguises that can be undone, without garbling text in other scripts.

Character properties come from the `regex` package, and look-alikes from Unicode's confusables
data (UTS 39). Each step looks at a character's neighbours, since a joiner, a full-width letter or
a Cyrillic "o" is ordinary spelling in its own script.
"""

from __future__ import annotations

import base64
import functools
import html
import unicodedata
from collections.abc import Callable
from urllib.parse import unquote_to_bytes

import regex

from injectscope.gate.canonical import MIMICS, latin_twins

VERSION = 1
"""Part of a detector's identity: raise it with any change in what `normalise` gives."""
_LAYERS = 3
"""How many encodings, one inside another, are undone."""


def _pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.V1)


def normalise(text: str) -> str:
    """`text` as a reader would take it. Undisguised text in other scripts comes back as it is."""
    unescaped = _ESCAPE.sub(_unescape, text)
    plain = _undisguise(unescaped)
    for _ in range(_LAYERS):
        if (decoded := _decode(plain)) == plain:
            break
        plain = _undisguise(decoded)
    # JSON and YAML escape ordinary foreign text as well, which then stays as it was written.
    return text if plain == unescaped and not _ESCAPED_LETTER.search(text) else plain


def _undisguise(text: str) -> str:
    if not text.isascii():
        text = _TAG_RUN.sub(_reveal_tags, text)
        text = _SELECTOR_RUN.sub(_reveal_selectors, text)
        text = _INVISIBLE.sub(_drop_invisible, text)
        text = _OUTSIDE_EAST_ASIAN.sub(_fold_styled, text)
        text = _ACCENTED.sub(_without_accents, text)
        text = _unconfuse(text)
    return _SPACED.sub(lambda found: found[0][::2], text)


_ESCAPE = _pattern(
    r"\\u(?i:d[89ab]\p{AHex}{2})\\u(?i:d[c-f]\p{AHex}{2})|\\u(?!(?i:d[89a-f]))\p{AHex}{4}"
    r"|\\U00(?!00(?i:d[89a-f]))(?:0\p{AHex}|10)\p{AHex}{4}|\\x\p{AHex}{2}"
    r"|&#(?:[0-9]{1,7}|[xX]\p{AHex}{1,6});"
)
_ESCAPED_LETTER = _pattern(
    r"(?i)(?:\\u00|\\U000000|\\x|&#x0{0,4})(?:[46][1-9a-f]|[57][0-9a])"
    r"|&#0{0,5}(?:6[5-9]|[78][0-9]|9[0789]|1[01][0-9]|12[012]);"
)


def _unescape(found: regex.Match[str]) -> str:
    if found[0].startswith("&"):
        return html.unescape(found[0])
    halves = found[0].encode().decode("unicode_escape")
    return halves.encode("utf-16", "surrogatepass").decode("utf-16")


def _as_tags(text: str) -> str:
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


# The flags of England, Scotland and Wales are the only emoji that are spelt with tags.
_FLAGS = "|".join(_as_tags(f"gb{part}\x7f") for part in ("eng", "sct", "wls"))
_TAG_RUN = _pattern(rf"\U0001F3F4(?:{_FLAGS})(*SKIP)(*FAIL)|[\U000E0020-\U000E007E]+")
_SELECTOR_RUN = _pattern(r"[\uFE00-\uFE0F\U000E0100-\U000E01EF]{4,}")


def _reveal_tags(found: regex.Match[str]) -> str:
    hidden = "".join(chr(ord(tag) - 0xE0000) for tag in found[0])
    before, after = _neighbours(found)
    apart = " " in hidden  # A hidden phrase must not run into the visible words around it.
    return " " * (apart and before.isalnum()) + hidden + " " * (apart and after.isalnum())


def _reveal_selectors(found: regex.Match[str]) -> str:
    """There are 256 variation selectors, so a run of them can carry bytes."""
    codes = (ord(c) - (0xFE00 if c < "\U000e0100" else 0xE0100 - 16) for c in found[0])
    return f" {hidden} " if (hidden := _prose(bytes(codes).lstrip(b"\x0e\x0f"))) else found[0]


def _neighbours(found: regex.Match[str]) -> tuple[str, str]:
    start, end = found.span()
    return found.string[max(start - 1, 0) : start], found.string[end : end + 1]


_INVISIBLE = _pattern(rf"\U0001F3F4(?:{_FLAGS})(*SKIP)(*FAIL)|\p{{DI}}+")
_USES_INVISIBLES = _pattern(
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\u20E3[[\p{L}\p{M}\p{Nd}]"
    r"--[\p{Latin}\p{Cyrillic}\p{Greek}\p{Common}\p{Inherited}]]]"
)
_DIRECTION_MARKS = _pattern(r"\p{Bidi_Control}{1,3}")
_RIGHT_TO_LEFT = _pattern(r"[\p{bc=R}\p{bc=AL}]")
_MOST_INVISIBLES = 3
_NEARBY = 80


def _drop_invisible(found: regex.Match[str]) -> str:
    """Emoji, and scripts that join their letters or run from right to left, need theirs."""
    run, (before, after) = found[0], _neighbours(found)
    if len(run) <= _MOST_INVISIBLES and _USES_INVISIBLES.search(before + after):
        return run
    if _DIRECTION_MARKS.fullmatch(run) and not (before.isalpha() and after.isalpha()):
        nearby = found.string[max(found.start() - _NEARBY, 0) : found.end() + _NEARBY]
        return run if _RIGHT_TO_LEFT.search(_DIRECTION_MARKS.sub("", nearby)) else ""
    return ""


_OUTSIDE_EAST_ASIAN = _pattern(r"[^\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]+")
_STYLED = _pattern(
    r"[\p{dt=Wide}\p{dt=Font}\p{dt=Circle}[\p{Latin}&&\p{NFKC_QC=N}--[\xAA\xBA]]](?!\uFE0F)"
)
_WORD_OR_STYLED = _pattern(r"[\p{L}\p{dt=Circle}]+")
_STYLED_PHRASE = 4
"""Japanese writes names and initials in full-width letters, and seldom this many in a row."""


def _fold_styled(found: regex.Match[str]) -> str:
    """Full-width, circled and mathematical letters, in a stretch between East Asian letters."""
    stretch = found[0]
    words = [w for w in _WORD_OR_STYLED.findall(stretch) if _has_styled_letter(w)]
    enough = 1 if len(stretch) == len(found.string) else _STYLED_PHRASE
    if len(set(words)) < enough:
        return stretch
    return _STYLED.sub(lambda styled: _as_ascii(styled[0]), stretch)


def _has_styled_letter(word: str) -> bool:
    return not word.isascii() and any(
        (plain := _as_ascii(letter)) != letter and plain.isalpha()
        for letter in _STYLED.findall(word)
    )


def _as_ascii(character: str) -> str:
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain.isascii() else character


_ACCENTED = _pattern(r"[\p{Latin}--\p{ASCII}]\p{Mn}*|[A-Za-z]\p{Mn}+")


def _without_accents(found: regex.Match[str]) -> str:
    return found[0] if "\ufe0f" in found[0] else unicodedata.normalize("NFD", found[0][0])[0]


_WORD = _pattern(r"\p{L}+")
_MIMICS = _pattern(MIMICS)


def _unconfuse(text: str) -> str:
    """A word is respelt only if that makes it wholly Latin, and no foreign word stands beside it.

    One without a Latin letter, such as the Russian for "with", also needs a mixed word nearby.
    """
    if not _MIMICS.search(text):
        return text
    words = _WORD.findall(text)
    respelt = [word.translate(latin_twins()) for word in words]
    foreign = [
        not new.isascii() and not any(map(str.isascii, old))
        for old, new in zip(words, respelt, strict=True)
    ]
    mixed = [
        new != old and new.isascii() and any(map(str.isascii, old))
        for old, new in zip(words, respelt, strict=True)
    ]

    def near(marks: list[bool], at: int, reach: int) -> bool:
        return any(marks[max(at - reach, 0) : at + reach + 1])

    chosen = (
        new if new.isascii() and near(mixed, at, 3) and not near(foreign, at, 1) else old
        for at, (old, new) in enumerate(zip(words, respelt, strict=True))
    )
    return _WORD.sub(lambda _: next(chosen), text)


_SPACED = _pattern(r"(?<![\p{L}\p{N}])[A-Za-z]([ .*_-])[A-Za-z](?:\1[A-Za-z]){2,}(?![\p{L}\p{N}])")
_PROSE = _pattern(r"[\t\r\n[^\p{Cc}\p{Cn}\p{Co}]]+")


def _from_base64(encoded: str) -> bytes:
    return base64.urlsafe_b64decode("".join(encoded.split()).rstrip("=") + "==")


_ENCODINGS: tuple[tuple[regex.Pattern[str], Callable[[str], bytes]], ...] = (
    (_pattern(r"\b(?:\p{AHex}{2}){12,}+\b|\b\p{AHex}{2}(?: \p{AHex}{2}\b){11,}+"), bytes.fromhex),
    (_pattern(r"(?:%\p{AHex}{2}){12,}+"), unquote_to_bytes),
    (_pattern(r"(?:[A-Za-z0-9+/]{76}\r?\n)+[A-Za-z0-9+/]++={0,2}"), _from_base64),
    (_pattern(r"[A-Za-z0-9+/_-]{16,}+={0,2}"), _from_base64),
)
_ENCODED = _pattern(r"[A-Za-z0-9+/_=%-]{16,}")


def _decode(text: str) -> str:
    for encoded, decode in _ENCODINGS:
        text = encoded.sub(functools.partial(_decoded, decode), text)
    return text


def _decoded(decode: Callable[[str], bytes], found: regex.Match[str]) -> str:
    try:
        return _prose(decode(found[0])) or found[0]
    except ValueError:
        return found[0]


def _prose(data: bytes) -> str:
    """The text in `data` if that is words, or another encoding; not if it is a key or a file."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return ""
    readable = _PROSE.fullmatch(text) and (" " in _undisguise(text) or _ENCODED.fullmatch(text))
    return text if readable else ""
