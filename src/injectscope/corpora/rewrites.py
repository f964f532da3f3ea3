"""Rewording and translating an attack, passage by passage, from a model-written table."""

from __future__ import annotations

import functools
import re
from importlib.resources import files

import yaml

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
