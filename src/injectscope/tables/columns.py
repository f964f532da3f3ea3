"""Matching a file's headings to the columns that a command needs."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from injectscope.core.errors import InputError, suggest
from injectscope.core.text import excerpt, listing


@dataclass(frozen=True)
class Column:
    name: str
    required: bool = False
    aliases: tuple[str, ...] = ()


def fold(heading: str) -> str:
    """A heading without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", heading)).casefold()


def parse_mapping(options: Iterable[str]) -> dict[str, str]:
    """`--column text=body` options, as {our name: the file's heading}."""
    mapping = {}
    for option in options:
        name, _, heading = option.partition("=")
        if not name.strip() or not heading.strip():
            raise InputError(f'--column "{option}" must be written NAME=HEADING, as in text=body.')
        mapping[name.strip().lower()] = heading.strip()
    return mapping


class Layout:
    """The wanted columns, under the user's mapping."""

    def __init__(self, columns: Sequence[Column], mapping: Mapping[str, str]) -> None:
        names = [column.name for column in columns]
        for name in mapping:
            if name not in names:
                raise InputError(f'--column cannot map "{name}". {suggest(name, names)}')
        claimed = {fold(heading) for heading in mapping.values()}
        self._spellings = {
            column.name: [fold(mapping[column.name])]
            if column.name in mapping
            else [s for s in map(fold, (column.name, *column.aliases)) if s not in claimed]
            for column in columns
        }
        self.required = [column.name for column in columns if column.required]
        self._expected = {name: name for name in self.required} | dict(mapping)

    def locate(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """For each column found, the positions of the headings with its best spelling."""
        folded = [fold(heading[:200]) for heading in headings]
        found = {}
        for name, spellings in self._spellings.items():
            if best := next((spelling for spelling in spellings if spelling in folded), None):
                found[name] = [index for index, heading in enumerate(folded) if heading == best]
        return found

    def lacking(self, found: Iterable[str]) -> list[str]:
        """Columns that are required or mapped, and not among `found`."""
        return [name for name in self._expected if name not in found]

    def explain_lack(self, names: Sequence[str], headings: Sequence[str]) -> str:
        wanted = listing((f'"{self._expected[name]}"' for name in names), "or")
        present = listing(f'"{excerpt(heading, 30)}"' for heading in headings[:12] if heading)
        return (
            f"no column named {wanted}. Found {present or 'none'}. "
            f"Name yours with --column {names[0]}=HEADING."
        )
