"""The Vercel AI SDK's model messages, and its UI messages, where a part holds call and result."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_object, as_objects, as_text, first_given, spelled
from injectscope.protocols.builder import (
    ConversationBuilder,
    output_content,
    read_content,
    refuse_unread,
    role_of,
)
from injectscope.traces.format import MessageFormat, TraceRecord

_OLDEST = "toolInvocations"  # Beside the content, before messages had parts.
_NOT_FOR_THE_MODEL = ("data-", "source", "tool-approval-", "redacted-reasoning", "reasoning-")
_FAILURES = ("error-text", "error-json", "execution-denied")


class VercelFormat(MessageFormat):
    name = "vercel-ai"

    def is_message(self, item: dict[str, Any]) -> bool:
        parts = as_objects(item.get("parts") or item.get("content")) if "role" in item else ()
        return any(map(_is_own, parts)) or ("role" in item and _OLDEST in item)

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        builder.instruct(as_text(record.keys.get("system")))
        for message in builder.each(record.messages):
            add_message(message, builder)


def _is_own(part: dict[str, Any]) -> bool:
    return "toolCallId" in part or part.get("type") in ("step-start", "tool-invocation")


def add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    refuse_unread(message, builder, ("parts", _OLDEST))
    role = Role.CONTEXT if message.get("role") == "tool" else role_of(message, builder)
    if "parts" not in message:
        for part in as_objects(message.get(_OLDEST)):
            _read_part(part, builder)
    elif role is Role.USER:  # Only the chat's input box writes such a message.
        builder.end_turn()
    read_content(first_given(message, "parts", "content"), role, builder, _read_part)


def _read_part(part: dict[str, Any], builder: ConversationBuilder) -> bool:
    part = as_object(part.get("toolInvocation")) or part
    kind, id = as_text(part.get("type")), part.get("toolCallId")
    if "state" not in part and kind.startswith(_NOT_FOR_THE_MODEL):
        return True
    if id is None:
        return kind == "step-start"
    tool = part.get("toolName") or kind.removeprefix("tool-")
    if "state" in part or kind not in ("tool-result", "tool-error"):
        given = first_given(part, "input", "args", "rawInput")
        builder.call(id, tool, given, hosted=bool(part.get("providerExecuted")))
    if failure := first_given(part, "errorText", "error"):
        builder.output(id, spelled(failure), tool=tool, error=True)
    elif "output" in part or "result" in part:
        output, error = first_given(part, "output", "result"), bool(part.get("isError"))
        if "state" not in part and (typed := as_object(output).get("type")):
            if error := error or typed in _FAILURES:
                output = first_given(output, "value", "reason")
            elif typed in ("text", "json", "content") and "value" in output:
                output = output["value"]
                output = output_content(output, builder) if typed == "content" else output
        builder.output(id, output, tool=tool, error=error)
    return True
