"""The places in a parsed output that hold a value, each with the name of its field."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from injectscope.traces.calls import ToolCall, items_of
from injectscope.traces.toolset.profiles import WHOLE_OUTPUT

ANY_KEY = "*"
"""In a field's name, in place of keys that are data, as in `{"Hotel Ritz": "..."}`."""
_FIELD_NAME = re.compile(r"(?!.*\d{3})[@$_]?[^\W\d][\w-]{0,60}")
_DEEPEST = 32


class OutputSlot(NamedTuple):
    field: str
    """Keys joined by dots. Lists add no step."""
    steps: tuple[Any, ...]
    """The keys and positions that lead to it."""
    value: Any


def slots_of(output: Any, call: ToolCall | None = None) -> Iterator[OutputSlot]:
    """`call` tells keys that repeat its arguments from the names of fields."""
    asked = {item for item in items_of(call.named) if isinstance(item, str)} if call else set()
    return _slots(output, "", (), asked)


def _slots(
    part: Any, field: str, steps: tuple[Any, ...], asked: Collection[str]
) -> Iterator[OutputSlot]:
    if len(steps) > _DEEPEST or part is None:
        return
    if isinstance(part, dict):
        are_names = all(_FIELD_NAME.fullmatch(str(key)) for key in part)
        are_data = not are_names or all(key in asked for key in part)
        for key, item in part.items():
            step = ANY_KEY if are_data and not _is_surely_a_name(key, asked) else str(key)
            yield from _slots(item, f"{field}.{step}" if field else step, (*steps, key), asked)
    elif isinstance(part, list):
        for position, item in enumerate(part):
            yield from _slots(item, field, (*steps, position), asked)
    else:
        yield OutputSlot(field or WHOLE_OUTPUT, steps, part)


def _is_surely_a_name(key: Any, asked: Collection[str]) -> bool:
    return key not in asked and re.fullmatch(r"[a-z_]+", str(key)) is not None
