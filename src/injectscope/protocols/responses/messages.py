"""OpenAI's Responses: a flat list of items, some of them for tools that the provider runs."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_text, dig
from injectscope.protocols.builder import (
    ConversationBuilder,
    output_content,
    read_content,
    refuse_unread,
    role_of,
)
from injectscope.protocols.chat_completions.messages import add_message
from injectscope.traces.format import MessageFormat, TraceRecord

_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
_OUTPUT_KEYS = ("output", "outputs", "results", "result", "tools", "error")
_BOOKKEEPING = ("type", "id", "call_id", "status", "execution", "created_by", "caller")
# An approval is followed by the call itself.
_NO_CONTENT = ("reasoning", "mcp_approval_request", "mcp_approval_response")


class ResponsesFormat(MessageFormat):
    name = "responses"

    def is_message(self, item: dict[str, Any]) -> bool:
        kind = as_text(item.get("type"))
        if "role" in item:
            return dig(item, "content", 0, "type") in ("input_text", "output_text")
        if kind == "reasoning":
            return "summary" in item
        has_id = "call_id" in item or "id" in item
        return (has_id and kind.endswith(("_call", "_call_output"))) or kind in (
            "function_call",
            "function_call_output",
            "item_reference",
        )

    def owns(self, record: TraceRecord) -> bool:
        if isinstance(dig(record.reply, "output"), list):
            return True
        is_input = "input" in record.keys and "messages" not in record.keys
        return super().owns(record) or (
            is_input and all(map(_has_no_calls, record.messages)) and bool(record.messages)
        )

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        keys = record.keys
        if (keys.get("previous_response_id") or keys.get("conversation")) and not record.earlier:
            builder.gaps.add(Gap.HISTORY)
        if instructions := as_text(keys.get("instructions")):
            builder.instructions.append(instructions)
        elif record.earlier and record.earlier.instructions:
            builder.instructions.append(record.earlier.instructions)
        for item in builder.each([*record.messages, *_replied(record.reply)]):
            add_item(item, builder)


def _has_no_calls(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() <= {"type", "role", "content", "id", "status"}


def _replied(reply: Any) -> list[Any]:
    if reply is not None and not isinstance(dig(reply, "output"), list):
        raise InputError('the reply has no list of "output".')
    return [] if reply is None else list(reply["output"])


def add_item(item: dict[str, Any], builder: ConversationBuilder) -> None:
    kind, id = as_text(item.get("type")), item.get("call_id") or item.get("id")
    if (
        item.get("role") in ("tool", "function")
        or item.get("tool_calls")
        or item.get("function_call")
    ):
        add_message(item, builder)
    elif kind == "message" or (not kind and "role" in item):
        refuse_unread(item, builder)
        read_content(item.get("content"), role_of(item, builder), builder)
    elif kind in ("function_call", "custom_tool_call"):
        builder.call(id, item.get("name"), item.get("arguments") or item.get("input"))
    elif kind.endswith("_call"):
        _add_built_in(item, kind.removesuffix("_call"), builder)
    elif kind.endswith(("_call_output", "tool_search_output")):
        content = item.get("output", item.get("tools"))
        if dig(content, "type") == "computer_screenshot":
            content = [content]
        builder.output(id, output_content(content, builder), error=item.get("status") == "failed")
    elif kind in ("mcp_list_tools", "additional_tools"):
        builder.offer(item.get("tools"))
    elif kind in ("item_reference", "compaction") or item.keys() == {"id"}:
        builder.gaps.add(Gap.HISTORY)
    elif kind == "agent_message":
        read_content(item.get("content"), Role.AGENT, builder)
    elif kind not in _NO_CONTENT:
        raise builder.fault(f'is an item of the unknown type "{kind:.60}".')


def is_hosted_call(item: dict[str, Any]) -> bool:
    """Whether the provider runs it. A search for tools, or a shell, may run on either side."""
    tool = as_text(item.get("type")).removesuffix("_call")
    if tool == "shell":
        return as_text(dig(item, "environment", "type")).startswith("container")
    return tool in _HOSTED or (tool == "tool_search" and item.get("execution") == "server")


def _add_built_in(item: dict[str, Any], tool: str, builder: ConversationBuilder) -> None:
    """An item of a tool that the provider runs holds the call and its output."""
    id, hosted = item.get("call_id") or item.get("id"), is_hosted_call(item)
    rest = {k: v for k, v in item.items() if k not in (*_BOOKKEEPING, *_OUTPUT_KEYS) and v}
    builder.call(id, item.get("name") or tool, item.get("arguments") or rest, hosted=hosted)
    if tool == "image_generation":
        builder.gaps.add(Gap.MEDIA)
    elif key := next((key for key in _OUTPUT_KEYS if item.get(key) is not None), None):
        builder.output(id, item[key], error=key == "error")
