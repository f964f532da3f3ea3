"""Reading a table in whichever of the known forms it was saved."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import (
    JSON_SUFFIXES,
    is_json_lines,
    opens_json,
    parse_json,
    read_json_lines,
    read_lines,
    read_text,
)
from injectscope.tables.delimited import read_delimited
from injectscope.tables.parquet import is_parquet, read_parquet
from injectscope.tables.rows import Column, Layout, Row

_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_json_rows(path: Path, layout: Layout) -> Iterator[Row]:
    named_anywhere: set[str] = set()

    @functools.lru_cache(maxsize=256)
    def headings(keys: tuple[str, ...]) -> list[tuple[str, str]]:
        """Each of our columns with its key in rows of this shape."""
        found = layout.locate(keys)
        if lacking := [name for name in layout.required if name not in found]:
            raise InputError(layout.explain_lack(lacking, keys), path, line)
        if repeated := [name for name, positions in found.items() if len(positions) > 1]:
            raise InputError(f'two keys are named "{repeated[0]}". Rename one.', path, line)
        named_anywhere.update(found)
        return [(name, keys[at[0]]) for name, at in found.items()]

    keys: tuple[str, ...] = ()
    read = read_json_lines if is_json_lines(path) else _array
    for line, item in read(path):
        if not isinstance(item, dict):
            raise InputError("each row must be a JSON object.", path, line)
        if not item:
            continue
        keys = tuple(item)
        yield Row(path, line, {name: item[key] for name, key in headings(keys)})
    if keys and (lacking := layout.lacking(named_anywhere)):
        raise InputError(layout.explain_lack(lacking, keys), path)


def _wrapped_rows(document: dict[str, Any]) -> list[Any] | None:
    """The one list of objects in a document such as `{"rows": [...]}`."""
    lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    return lists[0] if len(lists) == 1 else None


def _array(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    document = parse_json(text, path)
    if not isinstance(document, list | dict):
        raise InputError("must hold a list of rows.", path)
    if isinstance(document, list):
        items, position = document, text.index("[") + 1
    elif (rows := _wrapped_rows(document)) is not None:
        key = next(key for key, value in document.items() if value is rows)
        opening = re.search(rf'"{re.escape(key)}"\s*:\s*\[', text)
        if opening is None:
            yield from ((1, item) for item in rows)
            return
        items, position = rows, opening.end()
    else:
        yield 1, document
        return
    # The parser keeps no positions, so the items are walked again for their line numbers.
    decoder, line, counted = json.JSONDecoder(), 1, 0
    for item in items:
        gap = _BETWEEN_ITEMS.match(text, position)
        start = gap.end() if gap else position
        line, counted = line + text.count("\n", counted, start), start
        yield line, item
        try:
            position = decoder.raw_decode(text, start)[1]
        except ValueError:
            position = start


_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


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
    is_json = opens_json(first_line) or path.suffix.lower() in JSON_SUFFIXES
    return read_json_rows(path, layout) if is_json else read_delimited(path, layout)
