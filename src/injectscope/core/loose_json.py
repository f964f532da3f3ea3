"""Reading JSON that another program wrote, where any part may be absent or of another type."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def dig(value: Any, *path: str | int) -> Any:
    """The value at the end of `path`, or None."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            inside = isinstance(value, list) and -len(value) <= step < len(value)
            value = value[step] if inside else None
    return value


def first_given(keyed: Mapping[str, Any], *keys: str) -> Any:
    """The value of the first of `keys` that has one."""
    return next((keyed[key] for key in keys if keyed.get(key) is not None), None)


def spelled(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, bool):  # A table's usual label, which `json` is slow to spell.
        return "true" if value else "false"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
