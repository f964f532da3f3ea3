"""Gemini CLI's sessions, as one document or in lines. A call holds its own result."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from injectscope.core.conversation import Conversation, Role
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig, first_given
from injectscope.protocols.builder import ConversationBuilder
from injectscope.traces.format import MessageFormat, TraceRecord
from injectscope.traces.formats.otel_genai import add_parts
from injectscope.traces.leftovers import calls_in

_FROM_THE_HARNESS = (
    "--- Content from referenced files ---",
    "<session_context>",
    "<state_snapshot>",
    "<hook_context>",
)


class GeminiCliFormat(MessageFormat):
    name = "gemini-cli"

    def is_message(self, item: dict[str, Any]) -> bool:
        if "type" in item:
            return as_text(item["type"]) == "gemini"
        return (
            "$set" in item
            or "$rewindTo" in item
            or ("projectHash" in item and "messages" not in item)
        )

    def messages_in(self, value: dict[str, Any]) -> list[Any] | None:
        return as_list(value.get("messages")) or None if "projectHash" in value else None

    def owns(self, record: TraceRecord) -> bool:
        return "projectHash" in record.keys or super().owns(record)

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        builder = ConversationBuilder(keep_orphans=True)
        self.add(record, builder)
        id = as_text(_header(record).get("sessionId"))
        return [builder.finish(self.name, id=id)] if builder.entries else []

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        prompter = Role.AGENT if _header(record).get("kind") == "subagent" else Role.USER
        messages = _latest(record.messages, builder)
        for builder.position, message in messages:
            kind, content = message.get("type"), first_given(message, "content", "parts")
            given = content if isinstance(content, list) else [content]
            parts = as_objects([{"text": p} if isinstance(p, str) else p for p in given])
            if kind == "user":
                _add_prompt(parts, prompter, builder)
            elif kind in ("gemini", "model"):
                builder.model = as_text(message.get("model")) or builder.model
                _add_turn(parts, as_objects(message.get("toolCalls")), builder)
            elif any(calls_in(message)):
                raise builder.fault(f'holds a call, and is of the unknown type "{kind!s:.40}".')


def _header(record: TraceRecord) -> dict[str, Any]:
    return record.keys | as_object(dig(record.messages, 0))


def _latest(lines: list[Any], builder: ConversationBuilder) -> list[tuple[int, dict[str, Any]]]:
    """A message is written again as it grows. One that was rewound or trimmed still happened."""
    messages: dict[str, tuple[int, dict[str, Any]]] = {}
    for line in builder.each(lines):
        for kept in as_objects(dig(line, "$set", "messages")):
            messages.setdefault(str(kept.get("id")), (builder.position, kept))
        if "type" in line:
            messages[str(line.get("id", builder.position))] = builder.position, line
    return list(messages.values())


def _add_prompt(parts: list[dict[str, Any]], role: Role, builder: ConversationBuilder) -> None:
    for part in parts:
        if "functionResponse" in part:
            role = Role.CONTEXT
            _add_result(as_object(part["functionResponse"]), False, builder)
            continue
        if as_text(part.get("text")).lstrip().startswith(_FROM_THE_HARNESS):
            role = Role.CONTEXT
        if role is Role.USER:
            builder.end_turn()
        add_parts([part], role, builder)


def _add_turn(
    parts: list[dict[str, Any]], calls: list[dict[str, Any]], builder: ConversationBuilder
) -> None:
    add_parts([part for part in parts if "functionCall" not in part], Role.ASSISTANT, builder)
    known = set(builder.ids) - {""}  # A shortened history is saved again, under new message ids.
    for call in calls or as_objects([part.get("functionCall") for part in parts]):
        if as_text(call.get("id")) not in known:
            builder.call(call.get("id"), call.get("name"), call.get("args"))
    for call in calls:
        for part in as_objects(call.get("result")) or as_objects([call.get("result")]):
            if result := as_object(part.get("functionResponse")):
                failed = call.get("status") in ("error", "cancelled")
                _add_result(result | {"id": call.get("id")}, failed, builder)
            else:
                add_parts([part], Role.CONTEXT, builder)


def _add_result(result: dict[str, Any], failed: bool, builder: ConversationBuilder) -> None:
    id, response = as_text(result.get("id")), result.get("response")
    if id not in builder.ids or builder.waits_for(id):
        keys = as_object(response).keys()
        content = dig(response, *keys) if keys in ({"output"}, {"error"}) else response
        builder.output(id, content, tool=result.get("name"), error=failed or "error" in keys)
