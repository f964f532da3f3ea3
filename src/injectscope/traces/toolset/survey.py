"""A bounded sample of what each tool was given and what it returned."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation, Output, ToolCall, ToolSchema, items_of
from injectscope.gate.decisions import MalformedError
from injectscope.gate.fields import parse_output
from injectscope.gate.labels import Dispatch, Labels
from injectscope.gate.names import WHOLE_OUTPUT, words_in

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
    returns: Mapping[str, Any] = field(default_factory=dict)
    """The JSON Schema of its output."""
    dispatch: Dispatch | None = None
    calls: int = 0
    outputs: int = 0
    given: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of its calls."""
    texts: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By field."""
    most_new_words: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """By field: in one value, the most words that its call did not hold."""
    holding: Counter[str] = field(default_factory=Counter)
    """By field, of any type: how many different outputs had it."""
    different: set[int] = field(default_factory=set)
    """The hashes of the outputs that were looked at."""
    _shapes: set[tuple[str, ...]] = field(default_factory=set)

    def add_call(self, call: ToolCall) -> None:
        self.calls += 1
        if self._is_new("call", *call.named) or self.calls <= _SAMPLE:
            self.given.append(call.named)

    def add_output(self, output: Output, call: ToolCall | None) -> None:
        self.outputs += 1
        text, has_room = output.text, len(self.different) < _SAMPLE
        if hash(text) in self.different:
            return
        is_parsed = has_room or text[:1] in "[{" or not self.holding[WHOLE_OUTPUT]
        slots = list(slots_of(parse_output(text)[0], call)) if is_parsed else []
        shape = sorted({slot.field for slot in slots if isinstance(slot.value, str)})
        if not (self._is_new(*shape) or has_room):
            return
        self.different.add(hash(text))
        self.holding.update(dict.fromkeys((slot.field for slot in slots), 1))
        known = set(_words(" ".join(map(str, items_of(call.named))))) if call else set()
        for name, _, value in slots:
            if isinstance(value, str) and len(self.texts[name]) < 5 * _SAMPLE:
                self.texts[name].append(value[:500])
            new = sum(word not in known for word in _words(str(value)[:5000]))
            self.most_new_words[name] = max(self.most_new_words[name], new)

    def _is_new(self, *shape: str) -> bool:
        is_new = shape not in self._shapes and len(self._shapes) < _SAMPLE
        self._shapes.update([shape] * is_new)
        return is_new


def _words(text: str) -> list[str]:
    return [word.strip(".,'\"") for word in text.split()]


def survey(
    conversations: Iterable[Conversation], given: Labels | None = None
) -> dict[str, ToolSample]:
    """By tool, in the order in which they were first met. Errors say nothing of a tool's fields.

    A dispatcher's call also counts for the tool that it names.
    """
    samples: defaultdict[str, ToolSample] = defaultdict(ToolSample)
    for conversation in conversations:
        calls: dict[str, list[ToolCall]] = {}
        for entry in conversation.calls:
            call, label = entry.call, given and given.get(entry.call.tool)
            objects = {name: _is_an_object(value) for name, value in call.named.items()}
            dispatch = (label and label.dispatch) or guess_dispatch(call.tool, objects)
            calls[entry.id] = [call]
            if dispatch := dispatch or samples[call.tool].dispatch:
                samples[call.tool].dispatch = dispatch
                with suppress(MalformedError):
                    calls[entry.id].append(dispatch.inner(call))
            for each in calls[entry.id]:
                samples[each.tool].add_call(each)
        for output in (output for output in conversation.outputs if not output.error):
            if output.id not in calls:
                samples[output.tool].add_output(output, None)
            for each in calls.get(output.id, ()):
                samples[each.tool].add_output(output, each)
        for schema in conversation.tools:
            samples[schema.name].schema = schema
    return dict(samples)


def _is_an_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith("{"))


def guess_dispatch(tool: str, arguments: Mapping[str, bool]) -> Dispatch | None:
    """`arguments` says of each whether it may hold an object."""
    naming = {"tool", "toolname", "toolslug", "toolid", "functionname"}
    if {"tool", "tools", "function", "dispatch"} & set(words_in(tool)):
        naming |= {"name", "function", "action"}
    holding = r"(?:tool|function)?(?:params|parameters|arguments|args|inputs?)"
    bare = {name: "".join(words_in(name)) for name in arguments}
    named = next((name for name in arguments if bare[name] in naming), None)
    held = next((n for n in arguments if arguments[n] and re.fullmatch(holding, bare[n])), None)
    # A tool that defines or describes another has such arguments too, and does not run it.
    runs = {"run", "call", "execute", "exec", "invoke", "use", "dispatch"} & set(words_in(tool))
    return Dispatch(tool=named, arguments=held) if named and held and runs else None
