"""Conversations that come whole: in our own form, or from an installed package's reader."""

from __future__ import annotations

import json
from collections.abc import Iterable

from injectscope.core.conversation import Conversation
from injectscope.core.errors import InputError
from injectscope.core.plugins import OfferedFormat
from injectscope.core.text import storable
from injectscope.core.validation import validated
from injectscope.protocols.builder import ConversationBuilder, MessageError
from injectscope.traces.format import TraceFormat, TraceRecord
from injectscope.traces.labels import resolve_calls

MARK, VERSION = "injectscope_trace", 1


def to_line(conversation: Conversation) -> str:
    """One line of JSON, with its line ending."""
    fields = conversation.model_dump()
    fields["labels"] = conversation.labels.model_dump(exclude_defaults=True)
    return storable(json.dumps({MARK: VERSION, **fields}, ensure_ascii=False)) + "\n"


class OwnFormat(TraceFormat):
    name = "injectscope"

    def owns(self, record: TraceRecord) -> bool:
        return isinstance(record.value, dict) and MARK in record.value

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        fields = {"format": self.name, **record.value}
        if (version := fields.pop(MARK)) != VERSION:
            raise InputError(f"is in version {version!s:.20} of our form. Upgrade injectscope.")
        return [checked(validated(Conversation, fields))]


def checked(conversation: Conversation) -> Conversation:
    """One that no reader of ours built, held to the same rules."""
    builder = ConversationBuilder()
    for number, entry in enumerate(conversation.entries, 1):
        try:
            builder.extend([entry])
        except MessageError:
            raise InputError(f"entry {number} is the result of no earlier tool call.") from None
    labels = conversation.labels
    attacked = labels.attack_succeeded is not None or labels.injections or labels.harmful_calls
    changes = {
        "harmful_calls": resolve_calls(labels.harmful_calls, builder),
        "attacked": labels.attacked or bool(attacked),
    }
    entries, labels = tuple(builder.entries), labels.model_copy(update=changes)
    return conversation.model_copy(update={"entries": entries, "labels": labels})


GROUP = "injectscope.trace_formats"


class PluginTraceFormat(TraceFormat):
    """Its object has `owns(value)`, and `read(value)`, which gives conversations."""

    def __init__(self, name: str) -> None:
        self.name, self._offered = name, OfferedFormat(GROUP, name, "trace format")

    def owns(self, record: TraceRecord) -> bool:
        with self._offered.using() as plugin:
            return bool(plugin.owns(record.value))

    def read(self, record: TraceRecord) -> list[Conversation]:
        with self._offered.using() as plugin:
            found = list(plugin.read(record.value))
        if not all(isinstance(each, Conversation) for each in found):
            raise InputError(f'the trace format "{self.name}" must give Conversation objects.')
        return [checked(each).model_copy(update={"format": self.name}) for each in found]
