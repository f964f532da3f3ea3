"""CSV and TSV, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import read_lines
from injectscope.core.limits import MAX_LINE_CHARACTERS
from injectscope.tables.rows import Layout, Row, fold

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_MAX_HEADER_CHARACTERS = 100_000


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    spaced: bool
    """Typed with a space after each separator, which is then no part of the cells."""
    headings: list[str]
    found: dict[str, list[int]]


def read_delimited(path: Path, layout: Layout) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    header = _find_header(path, layout)
    lines = itertools.islice(read_lines(path), header.line, None)
    reader = csv.reader(
        lines, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
    )
    width, line = len(header.headings), header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not _repeats(header, cells):
                if any(map(str.strip, cells[width:])):
                    raise InputError(
                        f"this row has {len(cells)} cells and the header has {width}. Put double "
                        f"quotes around text that holds {header.separator!r}.",
                        path,
                        line,
                    )
                cells += [""] * (width - len(cells))
                # A cell's line breaks follow the file's, which depend on where it was saved.
                named = {n: cells[at[0]].replace("\r\n", "\n") for n, at in header.found.items()}
                yield Row(path, line, named, decimal_comma=header.separator == ";")
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        reason = (
            f"a cell is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
            if "field limit" in str(error)
            else "a quoted cell in this row is not closed where it should be. "
            'Inside quotes, write each " as "".'
        )
        raise InputError(reason, path, line) from None


def _repeats(header: _Header, cells: Sequence[str]) -> bool:
    """A header met again, as where two exports were joined."""
    last = len(header.headings) - 1
    if not 0 < last < len(cells) or cells[last].strip() != header.headings[last].strip():
        return False
    return all(fold(a[:200]) == fold(b) for a, b in zip(cells, header.headings, strict=False))


def _find_header(path: Path, layout: Layout) -> _Header:
    """The first line that names every needed column, under the separator that names the most."""
    nearest: list[_Header] = []
    for number, text in enumerate(itertools.islice(read_lines(path), _HEADER_WITHIN_LINES), 1):
        if not text.strip() or len(text) > _MAX_HEADER_CHARACTERS:
            continue
        separators = "\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS
        best = max((_split(text, number, mark, layout) for mark in separators), key=_merit)
        if best.found and not layout.lacking(best.found):
            for name, positions in best.found.items():
                if len(positions) > 1:
                    raise InputError(f'two columns are named "{name}". Rename one.', path, number)
            return best
        nearest.append(best)
    if not nearest:
        raise InputError("is empty.", path)
    best = max(nearest, key=lambda header: (len(header.found), len(header.headings) > 1))
    lacking = layout.lacking(best.found)
    reason = layout.explain_lack(lacking, best.headings) if lacking else "has no known column."
    raise InputError(reason, path, best.line)


def _merit(header: _Header) -> tuple[int, int]:
    return len(header.found), len(header.headings)


def _split(text: str, number: int, separator: str, layout: Layout) -> _Header:
    spaced = separator in text and text.count(separator + " ") == text.count(separator)
    headings = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    while headings and not headings[-1].strip():
        headings.pop()
    return _Header(number, separator, spaced, headings, layout.locate(headings))
