"""Codex CLI's sessions: Responses items, among events that mostly repeat them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from injectscope.core.conversation import Conversation, Role
from injectscope.core.loose_json import as_object, as_objects, as_text, dig, first_given, spelled
from injectscope.protocols.builder import ConversationBuilder, output_content, read_content
from injectscope.protocols.responses.messages import add_item
from injectscope.traces.format import MessageFormat, TraceRecord

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_FROM_THE_HARNESS = re.compile(r"\s*(<[a-z_]+[ >]|# AGENTS\.md instructions)")
_AFTER_IDE_CONTEXT = "## My request for Codex:"


class CodexFormat(MessageFormat):
    name = "codex"
    repeats_history = True  # A fork's file starts with a copy of its parent's.

    def is_message(self, item: dict[str, Any]) -> bool:
        return "payload" in item and item.get("type") in _LINES

    def read(self, record: TraceRecord) -> Iterable[Conversation]:
        builder = ConversationBuilder(keep_orphans=True)
        self.add(record, builder)
        id = next(iter(_payloads(record, "session_meta")), {}).get("id")
        return [builder.finish(self.name, id=as_text(id))] if builder.entries else []

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        events = _payloads(record, "event_msg")
        typed = {"".join(text.split()) for event in events for text in _typed_in(event)}
        logged = {as_text(item.get("call_id")) for item in _payloads(record, "response_item")}
        prompter = Role.USER
        for line in builder.each(record.messages):
            kind, payload = line.get("type"), as_object(line.get("payload"))
            if "payload" not in line:
                raise builder.fault('has no "payload", as each line of a session does.')
            if kind == "session_meta":
                if dig(payload, "source", "subagent") or payload.get("parent_thread_id"):
                    prompter = Role.AGENT
                builder.instruct(as_text(dig(payload, "base_instructions", "text")))
            elif kind == "turn_context":
                builder.model = as_text(payload.get("model")) or builder.model
            elif kind == "compacted" and payload.get("message"):
                builder.say(Role.CONTEXT, spelled(payload["message"]))
            elif kind == "event_msg" and as_text(payload.get("call_id")) not in logged:
                _add_inner_call(payload, builder)
            elif kind == "response_item" and payload.get("role") == "user":
                _add_prompt(payload.get("content"), prompter, typed, builder)
            elif kind == "response_item" and payload.get("type") != "ghost_snapshot":
                _add_item(payload, builder)


def _payloads(record: TraceRecord, kind: str) -> list[dict[str, Any]]:
    return as_objects(
        [dig(line, "payload") for line in record.messages if dig(line, "type") == kind]
    )


def _typed_in(event: dict[str, Any]) -> list[str]:
    if dig(event, "item", "type") == "UserMessage":
        return [as_text(part.get("text")) for part in as_objects(event["item"].get("content"))]
    return [as_text(event.get("message"))] if event.get("type") == "user_message" else []


def _add_prompt(
    content: Any, prompter: Role, typed: set[str], builder: ConversationBuilder
) -> None:
    """The harness writes in the user's role too. What a person sent also has an event."""
    for part in content if isinstance(content, list) else [content]:
        text = as_text(part) or as_text(dig(part, "text"))
        if (
            not text
            or _FROM_THE_HARNESS.match(text)
            or (typed and "".join(text.split()) not in typed)
        ):
            read_content([part], Role.CONTEXT, builder)
            continue
        context, _, request = text.rpartition(_AFTER_IDE_CONTEXT)
        if context:
            builder.say(Role.CONTEXT, context)
        builder.end_turn()
        builder.say(prompter, request.strip())


def _add_item(item: dict[str, Any], builder: ConversationBuilder) -> None:
    if as_text(item.get("type")).endswith("_call_output"):
        output = item.get("output")
        item = item | {"output": [output] if dig(output, "type") else output}
        if (id := as_text(item.get("call_id"))) in builder.ids and not builder.waits_for(id):
            builder.say(Role.CONTEXT, spelled(output_content(item["output"], builder)))
            return  # A long script reports more than once.
    add_item(item, builder)


def _add_inner_call(event: dict[str, Any], builder: ConversationBuilder) -> None:
    """A call that the model's own script made has no item, and only an event."""
    id, used = event.get("call_id"), as_object(event.get("invocation"))
    match event.get("type"):
        case "mcp_tool_call_end":
            builder.call(
                id, f"mcp__{used.get('server')}__{used.get('tool')}", used.get("arguments")
            )
            result = as_object(event.get("result"))
            builder.output(id, first_given(result, "Ok", "Err"), error="Err" in result)
        case "patch_apply_end":
            builder.call(id, "apply_patch", {"changes": event.get("changes")})
            builder.output(id, event.get("stdout"), error=not event.get("success"))
        case "exec_command_end" if event.get("source") != "user_shell":
            builder.call(id, "exec_command", {"cmd": event.get("command")})
            builder.output(id, first_given(event, "aggregated_output", "stdout"))
