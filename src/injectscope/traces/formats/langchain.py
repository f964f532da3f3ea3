"""LangChain's messages, as `model_dump`, `messages_to_dict` or `dumpd` writes them."""

from __future__ import annotations

import functools
from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_list, as_object, as_text, dig
from injectscope.protocols.anthropic_messages.messages import read_block
from injectscope.protocols.builder import ROLES, ConversationBuilder, output_content, read_content
from injectscope.protocols.chat_completions.messages import add_calls
from injectscope.protocols.chat_completions.messages import add_message as add_plain_message
from injectscope.protocols.responses.messages import add_item
from injectscope.traces.format import MessageFormat, TraceRecord

_KINDS = ("human", "ai", "system", "tool", "function", "chat")


class LangChainFormat(MessageFormat):
    name = "langchain"

    def is_message(self, item: dict[str, Any]) -> bool:
        if "type" not in item or "sessionId" in item:
            return False
        kind, fields = _unwrapped(item)
        return kind in _KINDS and "content" in fields and ("role" not in item or kind == "chat")

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        for item in builder.each(record.messages):
            add_message(item, builder)


def add_message(item: dict[str, Any], builder: ConversationBuilder) -> None:
    kind, message = _unwrapped(item)
    if kind in ("tool", "function"):
        builder.output(
            message.get("tool_call_id"),
            output_content(message.get("content"), builder),
            tool=message.get("name"),
            error=message.get("status") == "error",
        )
    elif kind == "ai":
        _add_turn(message, builder)
    elif kind in _KINDS:
        read_content(message.get("content"), _role(kind, message), builder, read_block)
    elif "role" in item:  # A graph's input may mix plain messages in.
        add_plain_message(item, builder)
    else:
        raise builder.fault(f'is of the unknown type "{kind:.60}".')


def _unwrapped(item: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    kind = as_text(dig(item, "id", -1) if "lc" in item else item.get("type"))
    fields = as_object(item.get("kwargs") or item.get("data")) or item
    return kind.removesuffix("Chunk").removesuffix("Message").lower(), fields


def _role(kind: str, message: dict[str, Any]) -> Role:
    """Graphs hand one agent's words to another as a human's message with the agent's name."""
    if kind != "human":
        return ROLES.get(as_text(message.get("role")) or kind, Role.AGENT)
    if dig(message, "additional_kwargs", "lc_source"):  # Middleware wrote it, as a summary.
        return Role.CONTEXT
    return Role.USER if message.get("name") in (None, "", "user", "human") else Role.AGENT


def _add_turn(message: dict[str, Any], builder: ConversationBuilder) -> None:
    builder.model = as_text(dig(message, "response_metadata", "model_name")) or builder.model
    calls = [*as_list(message.get("tool_calls")), *as_list(message.get("invalid_tool_calls"))]
    read_part = functools.partial(_read_part, listed=[dig(call, "id") for call in calls])
    read_content(message.get("content"), Role.ASSISTANT, builder, read_part)
    add_calls(
        {"tool_calls": calls} if calls else as_object(message.get("additional_kwargs")), builder
    )


def _read_part(part: dict[str, Any], builder: ConversationBuilder, listed: list[Any]) -> bool:
    """The provider's own blocks stay in the content, so a call there may be listed as well."""
    kind, id = as_text(part.get("type")), part.get("call_id") or part.get("id")
    if id in listed and kind.endswith(("_call", "_use", "_call_chunk")):
        return True
    if kind in ("tool_call", "server_tool_call"):
        builder.call(id, part.get("name"), part.get("args"), hosted=kind != "tool_call")
    elif kind == "server_tool_result":
        error = part.get("status") == "error"
        builder.output(part.get("tool_call_id"), part.get("output"), error=error)
    elif kind.endswith("_call") or (kind.startswith("mcp_") and "tool_" not in kind):
        add_item(part, builder)
    else:
        return read_block(part, builder)
    return True
