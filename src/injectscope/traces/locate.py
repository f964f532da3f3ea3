"""Finding the values in a JSON file of any size, and the lists of messages in a value."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from injectscope.core.errors import InputError
from injectscope.core.files import (
    filled_lines,
    is_json_lines,
    parse_json,
    read_json,
    read_json_lines,
    read_lines,
)
from injectscope.core.limits import MIB
from injectscope.core.loose_json import as_objects, as_text, dig
from injectscope.core.text import listing
from injectscope.protocols.builder import decoded
from injectscope.traces.format import TraceRecord
from injectscope.traces.labels import session_of
from injectscope.traces.leftovers import SCHEMA_KEYS, unread_call
from injectscope.traces.registry import MESSAGE_FORMATS, is_message

_DEEPEST = 5
_REPLY_KEYS = ("response", "reply", "response_body")
_REQUEST_KEYS = ("request", "body", "request_body", "kwargs")
_RESPONSES_KEYS = {"model", "instructions", "tools", "previous_response_id"}

Found = tuple[str, TraceRecord]


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def locate(value: Any, key: str | None = None) -> list[TraceRecord]:
    """A record for each conversation in `value`. `key` is a path with dots, as errors name it."""
    if is_message_list(value):
        return [TraceRecord(value, value)]
    for format in MESSAGE_FORMATS if isinstance(value, dict) and key is None else ():
        if messages := format.messages_in(value):
            return [TraceRecord(value, messages, value)]
    found: dict[str, list[TraceRecord]] = {}
    for path, record in _search(value, "", {}, key):
        found.setdefault(path, []).append(record)
    replies = [dig(record.reply, "output") for records in found.values() for record in records]
    found = {path: records for path, records in found.items() if records[0].messages not in replies}
    if key is None and len(found) > 1:
        names = listing(f'"{path}"' for path in found)
        raise InputError(f"has messages under {names}. Pick one with --messages-key.")
    if key is not None and not found:
        paths = dict.fromkeys(path for path, _ in _search(value, "", {}, None))
        if names := listing(f'"{path}"' for path in paths):
            raise InputError(f'has no messages under "{key}", but has some under {names}.')
    path, records = next(iter(found.items()), ("", []))
    read = [part for record in records for part in (record.messages, record.reply)]
    if records and key is None and (unread := unread_call(value, read)) is not None:
        raise InputError(
            f'has messages under "{path}", and a call or a result under "{unread}" that is not '
            f"among them. Add it to them, or read them alone with --messages-key {path}."
        )
    return records


def _search(value: Any, above: str, outer: dict[str, Any], key: str | None) -> Iterator[Found]:
    if isinstance(value, list):
        # A key beside a list of conversations, such as an id, is not that of each.
        for item in value:
            if _holds_messages(item):
                yield above.removesuffix("."), TraceRecord(item, item)
            elif isinstance(item, dict):
                yield from _search(item, above, {}, key)
    elif isinstance(value, dict) and above.count(".") < _DEEPEST:
        keys = outer | value
        if (usual := _under_usual_key(value, keys, above)) and key in (None, usual[0]):
            yield usual
            return
        for name, inner in value.items():
            path = f"{above}{name}"
            if name in SCHEMA_KEYS or not f"{key or path}.".startswith(f"{path}."):
                continue
            inner = decoded(inner)
            if _holds_messages(inner) or (path == key and is_message_list(inner)):
                yield path, TraceRecord(value, inner, _without(keys, name))
            elif isinstance(inner, dict | list):
                yield from _search(inner, f"{path}.", _without(keys, name), key)


def _under_usual_key(value: dict[str, Any], keys: dict[str, Any], above: str) -> Found | None:
    """As the model APIs have them, with the reply where the request is logged beside it."""
    is_logged_request = above.removesuffix(".").rpartition(".")[2] in _REQUEST_KEYS
    replies = (decoded(keys.get(name)) for name in _REPLY_KEYS if is_logged_request)
    reply = next((found.get("body", found) for found in replies if isinstance(found, dict)), None)
    if isinstance(reply, dict) and reply.get("error"):
        keys, reply = keys | {"error": reply["error"]}, None
    if is_message_list(messages := decoded(value.get("messages"))):
        return f"{above}messages", TraceRecord(value, messages, keys, reply)
    given: Any = value.get("input")
    if as_text(given) and (is_logged_request or _is_responses_request(value)):
        given = [{"role": "user", "content": given}]
    if not _holds_messages(given) or _has_other_messages(value):
        return None
    if reply is None and is_message_list(value.get("output")):
        reply = {"output": value["output"]}
    return f"{above}input", TraceRecord(value, given, keys, reply)


def _is_responses_request(value: dict[str, Any]) -> bool:
    """A table's row may have an "input" too, and then has its output as text."""
    has_output = "output" in value and not is_message_list(value["output"])
    return not has_output and not _RESPONSES_KEYS.isdisjoint(value)


def _has_other_messages(value: dict[str, Any]) -> bool:
    own = ("input", "output", *SCHEMA_KEYS)
    return any(_holds_messages(inner) for name, inner in value.items() if name not in own)


def _holds_messages(value: Any) -> bool:
    """Stricter than `is_message_list`, since a list of staff has roles too."""
    return isinstance(value, list) and any(map(is_whole_message, value))


def is_whole_message(item: Any) -> bool:
    if not is_message(item):
        return False
    return "role" not in item or not {"content", "parts", "tool_calls", "function_call"}.isdisjoint(
        item
    )


def _without(keys: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key != name}


LARGEST_WHOLE = 16 * MIB
"""A larger list, or export of spans, is read item by item."""
_LONG_LIST = re.compile(
    rb'\s*(?:\{\s*"(resourceSpans|resource_spans|batches|data|spans)"\s*:\s*)?\['
)


def json_values(path: Path) -> Iterator[tuple[int | None, Any]]:
    """Each value with its line. Without a line, it is the whole file or one item of its list."""
    if (prefix := _long_list(path)) is not None:
        return _items(path, prefix)
    if _is_several_indented(path):
        return _indented(path)
    if is_json_lines(path):
        return read_json_lines(path)
    value = read_json(path)
    is_list = isinstance(value, list) and not _is_one_conversation(value)
    return ((None, item) for item in (value if is_list else [value]))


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
    is_lines = first.endswith(b"\n") and is_json_lines(path)  # A longer line is not read whole.
    found = None if is_lines else _LONG_LIST.match(first[:200] + rest)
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
