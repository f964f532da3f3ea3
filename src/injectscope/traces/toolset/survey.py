"""A bounded sample of what each tool was given and what it returned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from injectscope.traces.calls import ToolCall, items_of
from injectscope.traces.conversation import Conversation, Output, ToolSchema
from injectscope.traces.structure import parse_output
from injectscope.traces.toolset.slots import slots_of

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
