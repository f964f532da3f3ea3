"""The values in a JSON file of any size, one at a time."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from injectscope.core.errors import InputError
from injectscope.core.files import filled_lines, parse_json, read_json_values, read_lines
from injectscope.core.limits import MIB
from injectscope.core.loose_json import as_objects
from injectscope.traces.labels import session_of
from injectscope.traces.locate import is_message_list

LARGEST_WHOLE = 16 * MIB
"""A larger list, or export of spans, is read item by item."""
_LONG_LIST = re.compile(
    rb'\s*(?:\{\s*"(resourceSpans|resource_spans|batches|data|spans)"\s*:\s*)?\['
)


def json_values(path: Path) -> Iterator[tuple[int | None, Any]]:
    """Each value with its line. Without a line, it is the whole file or one item of its list."""
    if (prefix := _long_list(path)) is not None:
        return _items(path, prefix)
    return _indented(path) if _is_several_indented(path) else _unlisted(path)


def _unlisted(path: Path) -> Iterator[tuple[int | None, Any]]:
    for line, value in read_json_values(path):
        is_list = line is None and isinstance(value, list) and not _is_one_conversation(value)
        yield from ((line, item) for item in (value if is_list else [value]))


def _is_one_conversation(items: list[Any]) -> bool:
    """A database's export lists the messages of many."""
    sessions = {session_of(item) for item in as_objects(items) if "role" in item}
    return is_message_list(items) and len(sessions - {""}) < 2


def _long_list(path: Path) -> str | None:
    try:
        if path.stat().st_size <= LARGEST_WHOLE:
            return None
        with path.open("rb") as file:
            first = file.readline(LARGEST_WHOLE).removeprefix(codecs.BOM_UTF8)
            rest = file.read(200)
    except OSError:
        return None  # The usual reader says why.
    is_whole_line = first.endswith(b"\n") and first.rstrip().endswith((b"]", b"}"))
    found = None if is_whole_line and rest.strip() else _LONG_LIST.match(first[:200] + rest)
    return found and (f"{found[1].decode()}.item" if found[1] else "item")


def _items(path: Path, prefix: str) -> Iterator[tuple[None, Any]]:
    count = 0
    with path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
        try:
            for item in ijson.items(file, prefix, use_float=True, multiple_values=True):
                count += 1
                yield None, item
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"not valid JSON after item {count:,}: {cause}", path) from None


def _is_several_indented(path: Path) -> bool:
    """As OpenTelemetry's console exporter prints spans."""
    opening = [text for _, text in itertools.islice(filled_lines(path), 3)]
    return opening[:1] == ["{"] and opening[2:] == ['"context": {']


def _indented(path: Path) -> Iterator[tuple[int, Any]]:
    lines: list[str] = []
    number = 0
    for number, line in enumerate(read_lines(path), 1):
        if lines or line.strip():
            lines.append(line)
        if line.rstrip() == "}":
            first = number - len(lines) + 1
            yield first, parse_json("".join(lines), path, first)
            lines = []
    if lines:
        first = number - len(lines) + 1
        yield first, parse_json("".join(lines), path, first)
