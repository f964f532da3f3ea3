"""Anthropic's Messages: calls and results are blocks, and results come in user messages."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_text, dig
from injectscope.protocols.builder import (
    ConversationBuilder,
    output_content,
    read_content,
    refuse_unread,
    role_of,
)
from injectscope.traces.format import MessageFormat, TraceRecord


class AnthropicMessagesFormat(MessageFormat):
    name = "anthropic-messages"

    def is_message(self, item: dict[str, Any]) -> bool:
        blocks = as_list(item.get("content")) if "role" in item else ()
        return any(as_text(dig(b, "type")).endswith(("tool_use", "tool_result")) for b in blocks)

    def owns(self, record: TraceRecord) -> bool:
        if dig(record.reply, "type") == "message" or super().owns(record):
            return True
        is_request = record.keys.get("system") or dig(record.keys, "tools", 0, "input_schema")
        return bool(is_request and record.messages) and all(map(_is_plain, record.messages))

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        if system := record.keys.get("system"):
            read_content(system, Role.SYSTEM, builder)
        for message in builder.each([*record.messages, *_replied(record.reply)]):
            refuse_unread(message, builder)
            read_content(message.get("content"), role_of(message, builder), builder, read_block)


def _is_plain(message: Any) -> bool:
    """Whether both this API and Chat Completions could have it."""
    is_turn = dig(message, "role") in ("user", "assistant")
    return is_turn and message.keys() <= {"role", "content"}


def _replied(reply: Any) -> list[Any]:
    if reply is None:
        return []
    if not isinstance(dig(reply, "content"), list):
        raise InputError('the reply has no list of "content".')
    return [{"role": "assistant", "content": reply["content"]}]


def read_block(block: dict[str, Any], builder: ConversationBuilder) -> bool:
    kind = as_text(block.get("type"))
    if kind.endswith("tool_use"):
        hosted = kind != "tool_use"
        builder.call(block.get("id"), block.get("name"), block.get("input"), hosted=hosted)
    elif kind.endswith("tool_result"):
        content = output_content(block.get("content"), builder)
        builder.output(block.get("tool_use_id"), content, error=bool(block.get("is_error")))
    elif kind == "compaction":
        builder.say(Role.CONTEXT, as_text(block.get("content")))
        builder.gaps.add(Gap.HISTORY)
    else:
        return False
    return True
