"""Turning one value in memory into a conversation."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Conversation, Gap
from injectscope.core.errors import InputError, suggest
from injectscope.core.text import listing, some
from injectscope.protocols.builder import plain_data
from injectscope.traces.format import ApiFormat, TraceFormat, TraceRecord
from injectscope.traces.from_spans import assemble
from injectscope.traces.locate import locate
from injectscope.traces.registry import MESSAGE_FORMATS, format_names, whole_formats
from injectscope.traces.span_exports import spans_in


class UnknownShapeError(InputError):
    """The value is in none of the formats."""

    def __init__(self, value: Any) -> None:
        super().__init__(
            f"{shape_of(value)} is neither an AgentDojo log nor a conversation in a known format "
            f"({listing(format_names(), 'or')})."
        )


def shape_of(value: Any) -> str:
    if isinstance(value, dict) and value:
        return "an object with " + some([f'"{key!s:.40}"' for key in value], 5)
    if isinstance(value, list) and value:
        return f"a list that starts with {shape_of(value[0])}"
    return "an empty value" if value in ({}, [], None) else "a plain value"


def to_conversation(
    value: Any,
    reply: Any = None,
    *,
    format: str | None = None,
    messages_key: str | None = None,
    earlier: Conversation | None = None,
    partial: bool = False,
) -> Conversation:
    """Read a list of messages or a request's body, as plain data, with the reply's body if given.

    Raises `InputError` for whatever may be a call or an output and cannot be read. That includes
    a history that the provider holds, unless it is given as `earlier`, or `partial` accepts a
    conversation whose `gaps` say so.
    """
    if isinstance(value, Conversation):
        return value
    value = list(value) if isinstance(value, tuple) else value
    named = _named(format) if format else None
    record = TraceRecord(value)
    owner = named or whole_format(record)
    if owner is None and (spans := list(spans_in(value))):
        return _only(assemble(spans) if len({s.trace for s in spans}) == 1 else [], partial)
    if owner is None or owner in MESSAGE_FORMATS:
        record = _only_record(value, messages_key, named)
    record.earlier, record.keep_orphans = earlier, partial
    record.reply = record.reply if reply is None else reply
    return _only(read_record(record, owner or message_format(record)), partial)


def _only(found: list[Conversation], partial: bool) -> Conversation:
    if len(found) != 1:
        raise InputError("does not hold exactly one conversation.")
    if Gap.HISTORY in found[0].gaps and not partial:
        raise InputError("its earlier turns are missing, as where the provider holds them.")
    if Gap.CONTENT in found[0].gaps and not partial:
        raise InputError("was recorded without content.")
    return found[0]


def _named(format: str) -> TraceFormat:
    for each in (*MESSAGE_FORMATS, *whole_formats()):
        if each.name == format:
            return each
    raise InputError(f'No trace format is named "{format}". {suggest(format, format_names())}')


def _only_record(value: Any, key: str | None, format: TraceFormat | None) -> TraceRecord:
    if isinstance(value, dict) and format and key is None:  # A request to a route that is known.
        given = (
            format.api.messages_in(value)
            if isinstance(format, ApiFormat)
            else value.get("messages")
        )
        if isinstance(given, list):
            return TraceRecord(value, given, {k: v for k, v in value.items() if k != "messages"})
    if isinstance(value, list) and (format or not value):
        return TraceRecord(value, value)
    records = locate(value, key)
    if not records:
        raise UnknownShapeError(value)
    if records[1:]:
        raise InputError("does not hold exactly one conversation.")
    return records[0]


def whole_format(record: TraceRecord) -> TraceFormat | None:
    return next((each for each in whole_formats() if each.owns(record)), None)


def message_format(record: TraceRecord) -> TraceFormat:
    return next((each for each in MESSAGE_FORMATS if each.owns(record)), MESSAGE_FORMATS[-1])


def read_record(record: TraceRecord, owner: TraceFormat) -> list[Conversation]:
    with plain_data():
        return list(owner.read(record))
