"""The OpenAI Agents SDK's run items and saved state. Its plain input lists are Responses items."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_list, as_object, as_text, dig
from injectscope.protocols.builder import ConversationBuilder
from injectscope.protocols.responses.messages import add_item
from injectscope.traces.format import MessageFormat, TraceRecord


class OpenAIAgentsFormat(MessageFormat):
    name = "openai-agents"

    def is_message(self, item: dict[str, Any]) -> bool:
        return "raw_item" in item or "rawItem" in item or "callId" in item

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        opening = record.keys.get("original_input") or record.keys.get("originalInput")
        if as_text(opening):
            builder.say(Role.USER, as_text(opening))
        for item in builder.each([*as_list(opening), *record.messages]):
            if item.get("type") == "tool_approval_item":  # It repeats the call that waits.
                continue
            raw = as_object(item.get("raw_item") or item.get("rawItem")) or item
            add_item(_as_python_spells(raw), builder)


def _as_python_spells(item: dict[str, Any]) -> dict[str, Any]:
    if "callId" in item:
        item = {key: value for key, value in item.items() if key != "callId"} | {
            "call_id": item["callId"]
        }
    if item.get("type") != "function_call_result":
        return item
    output = [item["output"]] if dig(item, "output", "type") else item.get("output")
    return item | {"type": "function_call_output", "output": output}


class OpenAIAgentsStateFormat(OpenAIAgentsFormat):
    """`RunState.to_json()`, which holds the same items under several keys."""

    def owns(self, record: TraceRecord) -> bool:
        return "$schemaVersion" in as_object(record.value) and _items(record.value) is not None

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        super().add(TraceRecord(record.value, _items(record.value) or [], record.value), builder)


def _items(state: dict[str, Any]) -> list[Any] | None:
    lists = (state.get(key) for key in ("session_items", "generated_items", "generatedItems"))
    return max((items for items in lists if isinstance(items, list)), key=len, default=None)
