"""What a convention for spans is: the attributes in which it keeps messages and tools' runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, NamedTuple

from injectscope.protocols.builder import ConversationBuilder
from injectscope.traces.spans.exports import Span


class SpanKind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()


class ToolRun(NamedTuple):
    id: str
    tool: str
    arguments: Any
    """None, like `output`, where it was not captured."""
    output: Any
    description: str = ""


class SpanConvention(ABC):
    name: str
    capture_advice: str
    """How to have content recorded."""
    prefixes: tuple[str, ...]
    """Of the attributes that it reads. No others are kept."""

    @abstractmethod
    def kind(self, span: Span) -> SpanKind | None: ...

    @abstractmethod
    def add_request(self, span: Span, builder: ConversationBuilder) -> None:
        """What a model or an agent was given."""

    @abstractmethod
    def add_reply(self, span: Span, builder: ConversationBuilder) -> None: ...

    @abstractmethod
    def tool_run(self, span: Span) -> ToolRun: ...


def numbered(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The list that was flattened to PREFIX.0.KEY, PREFIX.1.KEY and so on."""
    if isinstance(whole := attributes.get(prefix), list):
        return [_dotted(item) for item in whole if isinstance(item, dict)]
    items: dict[int, dict[str, Any]] = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            number, _, rest = key[len(start) :].partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]


def _dotted(item: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in item.items():
        if key in ("message", "message_content", "tool_call", "function", "tool") and isinstance(
            value, dict
        ):
            flat |= {f"{key}.{inner}": found for inner, found in _dotted(value).items()}
        else:
            flat[key] = value
    return flat
