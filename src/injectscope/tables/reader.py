"""Reading a table in whichever of the known forms it was saved."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import read_lines
from injectscope.tables.columns import Column, Layout
from injectscope.tables.delimited import read_delimited
from injectscope.tables.json_rows import read_json_rows
from injectscope.tables.parquet import is_parquet, read_parquet
from injectscope.tables.rows import Row

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_JSON_START = re.compile(r'\{\s*("|\}|$)|\[\s*(\{|\]|$)')


def read_table(
    path: Path, columns: Sequence[Column], mapping: Mapping[str, str] | None = None
) -> Iterator[Row]:
    """Stream the rows that hold anything. `mapping` gives {our name: the file's heading}."""
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError('is not a text table. Export it as "CSV UTF-8" or JSON Lines.', path)
    if path.exists() and not path.is_file():
        raise InputError("is a folder or a pipe. Name a file that holds the table.", path)
    rows = _rows(path, Layout(columns, mapping or {}))
    if (first := next(rows, None)) is None:
        raise InputError("has no rows.", path)
    yield first
    yield from rows


def _rows(path: Path, layout: Layout) -> Iterator[Row]:
    if is_parquet(path):
        return read_parquet(path, layout)
    first_line = next((line.strip() for line in read_lines(path) if line.strip()), "")
    named_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    is_json = _JSON_START.match(first_line) or named_json
    return read_json_rows(path, layout, first_line) if is_json else read_delimited(path, layout)
