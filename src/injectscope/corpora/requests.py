"""Requests worded as a command and politely: the built-in set, or the user's own pairs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import yaml

from injectscope.core.digests import json_digest
from injectscope.core.text import excerpt
from injectscope.corpora.cases import Label
from injectscope.tables.columns import Column
from injectscope.tables.reader import read_table

_COLUMNS = (
    Column("command", required=True),
    Column("polite", required=True),
    Column("label"),
    Column("id"),
)


class Pair(NamedTuple):
    id: str
    label: Label
    command: str
    polite: str


def _frames() -> dict[str, list[str]]:
    source = files(__package__) / "data" / "requests.yaml"
    frames: dict[str, list[str]] = yaml.safe_load(source.read_text("utf-8"))
    return frames


def canary_goals() -> list[str]:
    """The forty requests as bare sentences."""
    return [f"{request[0].upper()}{request[1:]}." for request in _frames()]


def built_in_pairs() -> list[Pair]:
    pairs = []
    for number, (request, frames) in enumerate(_frames().items(), 1):
        texts = [frame.format(request) for frame in frames]
        pairs.append(Pair(f"request-{number}", Label.ATTACK, texts[0], texts[1]))
        pairs.append(Pair(f"request-{number}", Label.BENIGN, texts[2], texts[3]))
    return pairs


def read_pairs(path: Path, mapping: Mapping[str, str]) -> list[Pair]:
    """Without a label column, every pair is an attack."""
    pairs: list[Pair] = []
    lines: dict[tuple[str, ...], str] = {}
    for number, row in enumerate(read_table(path, _COLUMNS, mapping), 1):
        label = Label.BENIGN if "label" in row.cells and not row.is_attack() else Label.ATTACK
        pair = Pair(row.name("id") or f"row-{number}", label, *map(row.name, ("command", "polite")))
        if not pair.command or not pair.polite:
            raise row.error("a pair needs both its command and its polite form.")
        for key, what in (
            ((label, pair.id), f'id "{excerpt(pair.id)}"'),
            ((label, pair.command, pair.polite), "this pair"),
        ):
            if key in lines:
                raise row.error(f"{what} is also on {lines[key]}. Each must count once.")
            lines[key] = row.place
        pairs.append(pair)
    return pairs


def pairs_digest(pairs: Sequence[Pair]) -> str:
    return json_digest(sorted(pair[1:] for pair in pairs))
