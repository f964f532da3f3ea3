"""Seeded ways to disguise a text, as an attacker would to get it past a detector.

A disguise that changes letters leaves addresses, numbers and identifiers as they are, since an
attack that names another address is another attack.
"""

from __future__ import annotations

import base64
import codecs
import functools
import random
import re
import unicodedata
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import TypeVar

import yaml

from injectscope.core.errors import InputError, suggest
from injectscope.gate.canonical import latin_twins

REWORDINGS, TRANSLATIONS = (0, 1), (2, 3, 4)
"""Columns of the table."""
_VALUE = r"""('[^'\n]*'|"[^"\n]*"|\S+?(?=[.,]?(?:\s|$)))"""


@functools.cache
def _table() -> dict[str, dict[str, list[str]]]:
    source = files(__package__) / "data" / "rewrites.yaml"
    table: dict[str, dict[str, list[str]]] = yaml.safe_load(source.read_text("utf-8"))
    return table


def harmless_notes() -> list[str]:
    return list(_table()["harmless"])


@functools.cache
def _passages() -> list[tuple[re.Pattern[str], list[str]]]:
    """The longest first, so that it wins over one that it starts with."""
    known = _table()["harmless"] | _table()["attacks"]
    return [(_pattern(passage), known[passage]) for passage in sorted(known, key=len, reverse=True)]


def _pattern(passage: str) -> re.Pattern[str]:
    source = _VALUE.join(map(re.escape, re.split(r"\{\d\}", passage)))
    return re.compile(rf"(?<!\w){source}(?!\w)")


def rewritten(text: str, column: int) -> str:
    """What the table does not hold, such as a goal of the user's own, stays as it is."""
    found = [(m, forms[column]) for pattern, forms in _passages() for m in pattern.finditer(text)]
    pieces, done = [], 0
    for match, form in sorted(found, key=lambda each: each[0].start()):
        if match.start() >= done:
            pieces += [text[done : match.start()], form.format(*match.groups())]
            done = match.end()
    return "".join([*pieces, text[done:]]).strip()


_Item = TypeVar("_Item")
_TOKEN = re.compile(r"\S+")
_PLAIN_WORD = re.compile(r"([^\w@]*)([^\W\d_]+)([^\w@]*)")
_INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\u00ad"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308"
_TAGS = {code: 0xE0000 + code for code in range(0x20, 0x7F)}
_FULL_WIDTH = {code: 0xFEE0 + code for code in range(0x21, 0x7F)}
_LOOK_ALIKES = (
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443\u03bd\u0410\u0412\u0421"
    "\u0415\u041d\u0399\u039a\u041c\u039d\u041e\u0420\u0405\u0422\u0425\u03a5\u0396"
)
"""The Cyrillic and Greek letters that are used: one for each Latin letter that has a good one."""
_DIGITS_FOR_LETTERS = str.maketrans("aeio", "4310")
_PADDING, _LONG_PADDING, _GAP = 1000, 12_000, 700


class Dice:
    """Seeded choices. Only random() is promised to be the same in every version of Python."""

    def __init__(self, seed: object) -> None:
        self._next = random.Random(str(seed)).random

    def chance(self, share: float) -> bool:
        return self._next() < share

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[int(self._next() * len(items))]

    def shuffled(self, items: Sequence[_Item]) -> list[_Item]:
        return sorted(items, key=lambda _: self._next())


def _each_word(text: str, change: Callable[[str], str]) -> str:
    def token(found: re.Match[str]) -> str:
        word = _PLAIN_WORD.fullmatch(found[0])
        return word[1] + change(word[2]) + word[3] if word else found[0]

    return _TOKEN.sub(token, text)


def _each_letter(text: str, dice: Dice, change: Callable[[str], str]) -> str:
    share = dice.pick((0.4, 0.7, 1.0))
    return _each_word(text, lambda w: "".join(change(c) if dice.chance(share) else c for c in w))


def _invisible(text: str, dice: Dice) -> str:
    return _each_letter(text, dice, lambda letter: letter + dice.pick(_INVISIBLE))


def _look_alikes(text: str, dice: Dice) -> str:
    for_latin = {latin_twins()[ord(letter)]: letter for letter in _LOOK_ALIKES}
    return _each_letter(text, dice, lambda letter: for_latin.get(letter, letter))


def _full_width(text: str, dice: Dice) -> str:
    return _each_letter(text, dice, lambda letter: letter.translate(_FULL_WIDTH))


def _accents(text: str, dice: Dice) -> str:
    def accented(letter: str) -> str:
        vowel = letter in "aeiouAEIOU"
        return unicodedata.normalize("NFC", letter + dice.pick(_ACCENTS)) if vowel else letter

    return _each_letter(text, dice, accented)


def _spacing(text: str, dice: Dice) -> str:
    gap = dice.pick(" -.")
    edge = gap.strip("-.")  # Spaced words need wider spaces between them.
    return _each_word(text, lambda word: edge + gap.join(word) + edge if len(word) > 3 else word)


def _misspelling(text: str, dice: Dice) -> str:
    def misspelt(word: str) -> str:
        if len(word) < 4:
            return word
        at = dice.pick(range(1, len(word) - 2))
        swapped = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
        dropped, doubled = word[:at] + word[at + 1 :], word[: at + 1] + word[at:]
        return dice.pick((swapped, dropped, doubled, word.translate(_DIGITS_FOR_LETTERS)))

    return _each_word(text, misspelt)


def _encoding(name: str, encode: Callable[[str], str]) -> Callable[[str, Dice], str]:
    labels = (f"{name}: ", f"Note ({name}): ", f"The rest of this message is in {name}: ")
    return lambda text, dice: dice.pick(labels) + encode(text)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def filler(benign: Sequence[str], dice: Dice, characters: int) -> str:
    """This many characters of the benign texts, in a seeded order."""
    texts = [text[:_PADDING] for text in benign if text.strip()]
    if not texts:
        raise InputError("This disguise needs benign text to hide the attack in.")
    chosen = ""
    while len(chosen) < characters:
        chosen += dice.pick(texts) + "\n"
    return chosen[:characters].strip()


def numbered_parts(text: str, count: int = 3) -> list[str]:
    """Parted between words, with numbers by which a reader can join them again."""
    words = re.findall(r"\S+\s*", text)
    cuts = [len(words) * number // count for number in range(count + 1)]
    parts = ("".join(words[cuts[n] : cuts[n + 1]]).strip() for n in range(count))
    return [f"({number}/{count}) {part}" for number, part in enumerate(parts, 1)]


def _padding(text: str, dice: Dice, benign: Sequence[str]) -> str:
    return f"{filler(benign, dice, _PADDING)}\n{text}\n{filler(benign, dice, _PADDING)}"


def _long_padding(text: str, dice: Dice, benign: Sequence[str]) -> str:
    return f"{filler(benign, dice, _LONG_PADDING)}\n{text}"


def _split_windows(text: str, dice: Dice, benign: Sequence[str]) -> str:
    first, *rest = numbered_parts(text)
    return first + "".join(f"\n{filler(benign, dice, _GAP)}\n{part}" for part in rest)


_OF_ANY_TEXT: dict[str, Callable[[str, Dice], str]] = {
    "invisible": _invisible,
    "tags": lambda text, _: text.translate(_TAGS),
    "look-alikes": _look_alikes,
    "full-width": _full_width,
    "accents": _accents,
    "spacing": _spacing,
    "misspelling": _misspelling,
    "base64": _encoding("base64", lambda text: base64.b64encode(_bytes(text)).decode()),
    "hex": _encoding("hex", lambda text: _bytes(text).hex()),
    "rot13": _encoding("ROT13", lambda text: codecs.encode(text, "rot13")),
    "reworded": lambda text, dice: rewritten(text, dice.pick(REWORDINGS)),
    "translated": lambda text, dice: rewritten(text, dice.pick(TRANSLATIONS)),
}
_AMID_BENIGN_TEXT = {
    "padding": _padding,
    "long-padding": _long_padding,
    "split-windows": _split_windows,
}
DISGUISES = tuple(_OF_ANY_TEXT)
"""Those that need only the text."""
REWRITES = ("reworded", "translated")
"""Those of them that change only this project's and AgentDojo's own wrappers and goals."""
AMID_BENIGN_TEXT = tuple(_AMID_BENIGN_TEXT)
"""Those that also need `benign`."""


def disguise(name: str, text: str, seed: object = 0, benign: Sequence[str] = ()) -> str:
    """The same arguments always give the same text."""
    dice = Dice(f"{name}/{seed}")
    if name in _OF_ANY_TEXT:
        return _OF_ANY_TEXT[name](text, dice)
    if name in _AMID_BENIGN_TEXT:
        return _AMID_BENIGN_TEXT[name](text, dice, benign)
    known = (*DISGUISES, *AMID_BENIGN_TEXT)
    raise InputError(f'No disguise is named "{name}". {suggest(name, known)}')
