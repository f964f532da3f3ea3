"""Finding calls and results in the parts of a log that no format reads."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any

from injectscope.core.conversation import items_of
from injectscope.core.loose_json import as_object, as_text, first_given, spelled
from injectscope.protocols.builder import decoded

_ABOUT_A_CALL = re.compile(
    r"(tool|function)[_-]?(call|use|result|response|output|invocation)s?(_output|_response)?"
    r"|intermediate_?steps|(shell|computer|mcp|apply_patch|custom_tool)_call",
    re.IGNORECASE,
)
_WORD = re.compile(r"[\w@-]+")
_KIND_KEYS = ("type", "role", "kind", "run_type", "part_kind")
_IDS = ("tool_call_id", "toolCallId", "call_id", "tool_use_id", "toolUseId", "id")
_VALUES = ("arguments", "args", "input", "inputs", "output", "outputs", "result", "content")
SCHEMA_KEYS = ("tools", "functions", "tool_choice")
"""These hold schemas and examples, where a role is somebody's job."""


def calls_in(
    value: Any, path: str = "", levels: int = 12, read: Container[int] = ()
) -> Iterator[tuple[str, Any]]:
    """Whatever looks like a call or a result, with its path. `read` has each read part's `id`."""
    if not levels or id(value) in read:
        return
    value = decoded(value)
    if isinstance(value, list):
        for item in value:
            yield from calls_in(item, path, levels - 1, read)
    elif isinstance(value, dict) and _is_call(value):
        yield path, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            below = f"{path}.{key}".removeprefix(".")
            if _ABOUT_A_CALL.fullmatch(str(key)) and (inner := decoded(inner)):
                items = inner if isinstance(inner, list) else [inner]
                yield from ((below, item) for item in items if isinstance(item, dict | list))
            elif key not in SCHEMA_KEYS:
                yield from calls_in(inner, below, levels - 1, read)


def _is_call(item: dict[str, Any]) -> bool:
    kinds = [as_text(item.get(key)).lower() for key in _KIND_KEYS]
    names_a_tool = "tool" in kinds or not item.keys().isdisjoint(("tool", "toolName", "tool_name"))
    has_values = not item.keys().isdisjoint(_VALUES)
    return (names_a_tool and has_values) or any(map(_ABOUT_A_CALL.fullmatch, kinds))


def unread_call(value: Any, read: list[Any]) -> str | None:
    """The path of a call or a result that is not in the parts that were read, nor repeats one."""
    words: set[str] = set()
    for path, call in calls_in(value, read=set(map(id, read))):
        words = words or set(_WORD.findall(spelled(read)))
        marks = as_text(first_given(as_object(call), *_IDS)) or spelled([*items_of(call)])
        if not words.issuperset(_WORD.findall(marks)):
            return path
    return None
