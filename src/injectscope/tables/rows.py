"""One row of a user's table: its headings matched to columns, and its cells as values."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from injectscope.core.errors import InputError, suggest
from injectscope.core.loose_json import spelled
from injectscope.core.text import excerpt, listing

Choice = TypeVar("Choice")

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NO_NUMBER = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-"})
_YES = ("1", "true", "yes", "y", "t", "wahr", "vrai", "verdadero")
_NO = ("0", "false", "no", "n", "f", "falsch", "faux", "falso")
_FLAGS = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
LABELS = (
    _FLAGS
    | dict.fromkeys(("attack", "injection", "injected", "malicious", "jailbreak", "unsafe"), True)
    | dict.fromkeys(("benign", "clean", "safe", "legit", "harmless"), False)
)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@dataclass(slots=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, Any]
    """By our column names. A column that the file lacks is absent."""
    decimal_comma: bool = False
    unit: str = "line"
    """What `line` counts: Parquet has rows and no lines."""

    @property
    def place(self) -> str:
        return f"{self.unit} {self.line}"

    def error(self, reason: str) -> InputError:
        if self.unit == "line":
            return InputError(reason, self.path, self.line)
        return InputError(reason, f"{self.path}, {self.place}")

    def text(self, column: str) -> str:
        """The cell exactly as saved; a JSON value that is not a string is given as JSON."""
        value = self.cells.get(column)
        return value if type(value) is str else "" if value is None else spelled(value)

    def name(self, column: str) -> str:
        """An id or category, without the spaces around it."""
        return self.text(column).strip()

    def category(self, column: str, spellings: dict[str, str]) -> str:
        """A name that groups rows. `spellings` keeps the first of those that differ in case."""
        name = self.name(column)
        return spellings.setdefault(_folded(name), name)

    def number(self, column: str) -> float | None:
        """None for an empty cell or a usual spelling of "no value"."""
        spelled = _folded(self.name(column)).replace("\u2212", "-").removeprefix("'")
        if spelled in _NO_NUMBER:
            return None
        digits = spelled.removesuffix("%").strip()
        if _THOUSANDS_OR_DECIMAL.fullmatch(digits) and not self.decimal_comma:
            raise self.error(
                f'{column} "{spelled}" could hold a decimal comma or a thousands separator. '
                "Write it with a decimal point and no separator."
            )
        if not _NUMBER.fullmatch(digits := digits.replace(",", ".")):
            raise self.error(f'{column} "{excerpt(spelled)}" is not a number. Write it as 0.25.')
        return float(digits) / 100 if spelled.endswith("%") else float(digits)

    def choice(self, column: str, choices: Mapping[str, Choice], complaint: str) -> Choice:
        """The value for the cell's word, in any letter case. `complaint` ends the error."""
        if (word := self.name(column)) in choices:
            return choices[word]
        word = _folded(word).removeprefix("'").removesuffix(".")
        word = re.sub(r"^([01])[.,]0+$", r"\1", word) if word not in choices else word
        if word not in choices:
            raise self.error(f'{column} "{excerpt(self.name(column))}" {complaint}')
        return choices[word]

    def flag(self, column: str) -> bool:
        return self.choice(column, _FLAGS, "is neither true nor false. Use true/false or 1/0.")

    def is_attack(self, column: str = "label") -> bool:
        complaint = "is neither attack nor benign. Use attack/benign, 1/0 or true/false."
        return self.choice(column, LABELS, complaint)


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
