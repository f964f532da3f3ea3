"""What a trace format is, and the record that it is asked about."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from injectscope.core.conversation import Conversation
from injectscope.core.loose_json import as_list, as_objects, as_text, dig
from injectscope.protocols.api import LoggedRequest, ModelApi
from injectscope.protocols.builder import ConversationBuilder
from injectscope.traces.labels import name_in, read_labels


@dataclass(slots=True)
class TraceRecord:
    """One JSON value of a log, or the part of it that holds one list of messages."""

    value: Any
    messages: list[Any] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    """What stands beside the messages: the rest of a request, and the user's labels."""
    reply: Any = None
    """The body of the model's reply, where the record is a request."""
    path: Path | None = None
    earlier: Conversation | None = None
    """The history that the provider holds for this request."""
    keep_orphans: bool = False


class TraceFormat(ABC):
    name: str
    repeats_history = False
    """Whether one of its conversations may be only the start of another."""

    @abstractmethod
    def owns(self, record: TraceRecord) -> bool: ...

    @abstractmethod
    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        """Raises an `InputError` for whatever may be a call or an output and cannot be read."""


class MessageFormat(TraceFormat):
    """A format in which one list of messages is one conversation."""

    keys: tuple[str, ...] = ()
    """Where its own files have the messages. What stands beside them is not searched."""

    @abstractmethod
    def is_message(self, item: dict[str, Any]) -> bool:
        """Whether a list that holds this is a conversation, in this format or a kindred one."""

    @abstractmethod
    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        """Put the record's instructions, messages and reply into the builder."""

    def messages_in(self, value: dict[str, Any]) -> list[Any] | None:
        """Those of a file in this format."""
        lists = (as_list(value.get(key)) for key in self.keys)
        return next(
            (found for found in lists if any(map(self.is_message, as_objects(found)))), None
        )

    def is_saved_alone(self, item: dict[str, Any]) -> bool:
        """Whether such a message may have a numbered file, in a folder for its conversation."""
        return False

    def owns(self, record: TraceRecord) -> bool:
        return any(isinstance(item, dict) and self.is_message(item) for item in record.messages)

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        builder = ConversationBuilder(record.earlier, keep_orphans=record.keep_orphans)
        builder.model = name_in(record.keys, "model") or as_text(dig(record.reply, "model"))
        builder.offer(record.keys.get("tools"))
        self.add(record, builder)
        labels = read_labels(record.keys, builder)
        return [builder.finish(self.name, id=name_in(record.keys, "id"), labels=labels)]


class ApiFormat(MessageFormat):
    """Messages as a model API has them."""

    def __init__(self, api: ModelApi) -> None:
        self.name, self.api = api.name, api

    def is_message(self, item: dict[str, Any]) -> bool:
        return self.api.is_message(item)

    def owns(self, record: TraceRecord) -> bool:
        return self.api.owns(_logged(record)) or super().owns(record)

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        self.api.add(_logged(record), builder)


def _logged(record: TraceRecord) -> LoggedRequest:
    return LoggedRequest(record.messages, record.keys, record.reply, record.earlier)
