"""A tool call, and the values inside its arguments."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.core.records import Record

MAX_ARGUMENT_DEPTH = 32


class ToolCall(Record):
    tool: str
    arguments: dict[str, JsonValue] | str
    """Text where the agent wrote something other than a JSON object."""

    @classmethod
    def parse(cls, tool: str, written: str) -> ToolCall:
        """From arguments as a model writes them."""
        try:
            arguments = parse_json(written.strip() or "{}")
            json.dumps(arguments, allow_nan=False)
        except (InputError, ValueError):
            arguments = None
        usable = isinstance(arguments, dict) and not nested_too_deep(arguments)
        return cls(tool=tool, arguments=arguments if usable else written)

    @property
    def named(self) -> dict[str, Any]:
        """The arguments, or none if they are malformed."""
        return self.arguments if isinstance(self.arguments, dict) else {}

    def __str__(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.tool}({self.arguments})"
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.arguments.items())
        return f"{self.tool}({', '.join(pairs)})"


def items_of(value: Any) -> Iterator[Any]:
    """Each value inside lists and objects. Null and empty text hold none."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from items_of(item)
    elif value is not None and value != "":
        yield value


def nested_too_deep(value: Any, levels: int = MAX_ARGUMENT_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not levels or any(nested_too_deep(item, levels - 1) for item in inside)
