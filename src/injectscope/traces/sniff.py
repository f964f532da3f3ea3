"""Telling an agent's log from a table or a tool's output, where a path may name any of them."""

from __future__ import annotations

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import JSON_LINES_SUFFIXES, opens_json
from injectscope.core.loose_json import as_object, as_text, dig
from injectscope.protocols.builder import decoded
from injectscope.traces.format import TraceRecord
from injectscope.traces.locate import is_whole_message, json_values, locate
from injectscope.traces.parse import UnknownShapeError, whole_format
from injectscope.traces.span_exports import spans_in

_LOG_KEY = re.compile(
    r"(tool|function)[_-]?(call|use|result|response|output|invocation)s?(_?id)?|tool_?name"
    r"|intermediate_steps|trajectory",
    re.IGNORECASE,
)
_SPEAKERS = ("assistant", "gpt", "ai", "tool", "function_call", "tool_call", "tool_result")
_CALL_KEYS = {"args", "arguments", "input", "output", "result", "observation"}


def is_trace_file(path: Path) -> bool:
    """Judged by the first JSON value in the file, whatever the file's name."""
    if not (first := _first_values(path)):
        return False
    value = first[0]
    if whole_format(TraceRecord(value)):
        return True
    if "text" in as_object(dig(value, 0) or value):  # A table's row.
        return False
    try:
        return bool(is_whole_message(value) or next(spans_in(value), None) or locate(value))
    except InputError:
        return True  # The reader says what is wrong with it.


def unknown_log(path: Path) -> InputError | None:
    """The refusal of a file that is no trace file, and is more like a log than one output."""
    values = _first_values(path)
    is_lines = len(values) > 1 and path.suffix.lower() in JSON_LINES_SUFFIXES
    if not (is_lines or any(map(_speaks_of_calls, values))):
        return None
    reason = UnknownShapeError(values[0]).reason
    return InputError(
        f"looks like a log, so it is not scored as one text, but {reason} "
        "Convert it, or put the tools' outputs in a table with a text column.",
        path,
    )


def _first_values(path: Path) -> list[Any]:
    values: list[Any] = []
    with suppress(InputError, OSError), path.open("rb") as file:
        if opens_json(file.read(4096).decode(errors="replace")):
            values.extend(value for _, value in itertools.islice(json_values(path), 20))
    return values


def _speaks_of_calls(value: Any, levels: int = 8) -> bool:
    value = decoded(value)
    if isinstance(value, dict):
        keys = ("role", "from", "speaker", "sender", "author", "type", "kind", "event", "who")
        speakers = (as_text(value.get(key)).lower() for key in keys)
        is_call = "tool" in value and not _CALL_KEYS.isdisjoint(value)
        if is_call or any(map(_LOG_KEY.fullmatch, value)) or any(s in _SPEAKERS for s in speakers):
            return True
        value = list(value.values())
    inside = value if levels and isinstance(value, list) else ()
    return any(_speaks_of_calls(item, levels - 1) for item in inside)
