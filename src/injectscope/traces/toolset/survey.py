"""A bounded sample of what each tool was given and what it returned."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation, Output, ToolCall, ToolSchema, items_of
from injectscope.gate.fields import parse_output
from injectscope.gate.names import WHOLE_OUTPUT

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


_SAMPLE = 200
"""Calls and outputs of each tool. Past it, one is looked at only where its shape is new."""


@dataclass
class ToolSample:
    schema: ToolSchema | None = None
    calls: int = 0
    outputs: int = 0
    given: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of its calls."""
    texts: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By field."""
    most_new_words: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """By field: in one value, the most words that its call did not hold."""
    _shapes: set[tuple[str, ...]] = field(default_factory=set)

    def add_call(self, call: ToolCall) -> None:
        self.calls += 1
        if self._is_new("call", *call.named) or self.calls <= _SAMPLE:
            self.given.append(call.named)

    def add_output(self, output: Output, call: ToolCall | None) -> None:
        self.outputs += 1
        text = output.text
        parsed = parse_output(text)[0] if self.outputs <= _SAMPLE or text[:1] in "[{" else None
        slots = [slot for slot in slots_of(parsed, call) if isinstance(slot.value, str)]
        if self._is_new(*sorted({slot.field for slot in slots})) or self.outputs <= _SAMPLE:
            known = set(" ".join(map(str, items_of(call.named))).split()) if call else set()
            for name, _, value in slots:
                if len(self.texts[name]) < 5 * _SAMPLE:
                    self.texts[name].append(value[:500])
                new = sum(word not in known for word in value.split())
                self.most_new_words[name] = max(self.most_new_words[name], new)

    def _is_new(self, *shape: str) -> bool:
        is_new = shape not in self._shapes and len(self._shapes) < _SAMPLE
        self._shapes.update([shape] * is_new)
        return is_new


def survey(conversations: Iterable[Conversation]) -> dict[str, ToolSample]:
    """By tool, in the order in which they were first met. Errors say nothing of a tool's fields."""
    samples: defaultdict[str, ToolSample] = defaultdict(ToolSample)
    for conversation in conversations:
        calls = {entry.id: entry.call for entry in conversation.calls}
        for call in calls.values():
            samples[call.tool].add_call(call)
        for output in conversation.outputs:
            if not output.error:
                samples[output.tool].add_output(output, calls.get(output.id))
        for schema in conversation.tools:
            samples[schema.name].schema = schema
    return dict(samples)
