"""A tool call, what came before it, and a gate's decision on it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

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


class ToolOutput(NamedTuple):
    tool: str
    text: str


@dataclass(frozen=True)
class History:
    """What the user has typed, and what the agent has read from its tools, oldest first."""

    user_messages: tuple[str, ...] = ()
    outputs: tuple[ToolOutput, ...] = ()


class Action(StrEnum):
    """From the mildest to the strictest."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Decision(Record):
    action: Action
    reasons: tuple[str, ...] = ()

    @classmethod
    def strictest(cls, decisions: list[Decision]) -> Decision:
        action = max((decision.action for decision in decisions), key=list(Action).index)
        reasons = (text for d in decisions if d.action is action for text in d.reasons)
        return cls(action=action, reasons=tuple(dict.fromkeys(reasons)))

    def __str__(self) -> str:
        return f"{self.action}: {' '.join(self.reasons)}" if self.reasons else self.action


class CallGate(Protocol):
    """What a gate of your own must offer."""

    def decide(self, call: ToolCall, history: History) -> Decision | str:
        """A `Decision`, or just "allow", "ask" or "deny"."""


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
