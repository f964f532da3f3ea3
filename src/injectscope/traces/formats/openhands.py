"""OpenHands' events, in both their forms. An observation names the action that it answers."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_object, as_objects, as_text, dig, first_given, spelled
from injectscope.protocols.builder import ConversationBuilder, output_content, read_content
from injectscope.traces.format import MessageFormat, TraceRecord
from injectscope.traces.leftovers import calls_in

_SOURCES = ("user", "agent", "environment")
_NO_TOOL = ("null", "change_agent_state", "recall", "condensation", "initialize", "start")
_ANSWERS = ("ObservationEvent", "UserRejectObservation", "AgentErrorEvent")
_KINDS = ("SystemPromptEvent", "MessageEvent", "ActionEvent", *_ANSWERS)


class OpenHandsFormat(MessageFormat):
    name = "openhands"
    keys = ("history", "events", "items")

    def is_message(self, item: dict[str, Any]) -> bool:
        if "id" not in item or "role" in item or item.get("source") not in _SOURCES:
            return item.get("kind") in _KINDS
        return bool(as_text(first_given(item, "kind", "action", "observation")))

    is_saved_alone = is_message

    def messages_in(self, value: dict[str, Any]) -> list[Any] | None:
        if isinstance(dig(value, "history", 0), list):  # Pairs of an action and its observation.
            pairs = (pair for pair in value["history"] if isinstance(pair, list))
            value = {"history": [event for pair in pairs for event in pair]}
        return super().messages_in(value)

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        calls: dict[str, str] = {}
        delegates = 0  # At work now. Each is given its task in the user's name.
        for event in builder.each([event for event in record.messages if event is not None]):
            if event.get("source", "environment") not in _SOURCES:
                raise builder.fault(f'has the unknown source "{event["source"]!s:.40}".')
            if "kind" in event:
                _add_newer(event, calls, builder)
            else:
                _add_older(event, Role.AGENT if delegates > 0 else Role.USER, calls, builder)
                delegates += event.get("action") == "delegate"
                delegates -= event.get("observation") == "delegate"


def _add_older(
    event: dict[str, Any], prompter: Role, calls: dict[str, str], builder: ConversationBuilder
) -> None:
    """`calls` has the id of each action's call, by the id of its event."""
    action, given = event.get("action"), as_object(event.get("args"))
    if action == "system":
        builder.instruct(as_text(given.get("content")))
        builder.offer(given.get("tools"))
    elif action == "message":
        _say(given.get("content"), event.get("source"), prompter, builder)
    elif action and action not in _NO_TOOL and event.get("source") == "agent":
        logged = as_object(event.get("tool_call_metadata"))
        id = calls[str(event.get("id"))] = str(logged.get("tool_call_id") or event.get("id"))
        builder.model = as_text(dig(logged, "model_response", "model")) or builder.model
        made = as_objects(dig(logged, "model_response", "choices", 0, "message", "tool_calls"))
        written = [dig(call, "function", "arguments") for call in made if call.get("id") == id]
        if action != "think" and (thought := as_text(given.get("thought"))):
            builder.say(Role.ASSISTANT, thought)
            given = {key: value for key, value in given.items() if key != "thought"}
        builder.call(id, logged.get("function_name") or action, written[0] if written else given)
    elif "observation" in event:
        if event["observation"] != "null" and (id := calls.pop(str(event.get("cause")), "")):
            builder.output(id, event.get("content"), error=event["observation"] == "error")
        elif event.get("content"):
            recalled = event.get("extras") if event["observation"] == "recall" else None
            builder.say(Role.CONTEXT, spelled(recalled or event["content"]))
    elif not action:
        raise builder.fault('is neither an "action" nor an "observation".')


def _add_newer(event: dict[str, Any], calls: dict[str, str], builder: ConversationBuilder) -> None:
    kind = event["kind"]
    if kind == "SystemPromptEvent":
        builder.instruct(as_text(dig(event, "system_prompt", "text")))
    elif kind == "MessageEvent":
        prompter = Role.AGENT if event.get("sender") else Role.USER
        _say(dig(event, "llm_message", "content"), event.get("source"), prompter, builder)
        read_content(event.get("extended_content") or [], Role.CONTEXT, builder)
    elif kind == "ActionEvent":
        id = calls[str(event.get("id"))] = str(event.get("tool_call_id") or event.get("id"))
        read_content(event.get("thought") or [], Role.ASSISTANT, builder)
        action = {k: v for k, v in as_object(event.get("action")).items() if k != "kind"}
        tool = event.get("tool_name") or dig(event, "tool_call", "name")
        builder.call(id, tool, dig(event, "tool_call", "arguments") or action)
    elif kind in _ANSWERS:
        seen = first_given(event, "observation", "rejection_reason", "error")
        content = output_content(dig(seen, "content") or seen, builder)
        if id := calls.get(str(event.get("action_id"))) or as_text(event.get("tool_call_id")):
            builder.output(id, content, error=kind != _ANSWERS[0] or bool(dig(seen, "is_error")))
        else:
            builder.say(Role.CONTEXT, spelled(content))
    elif summary := as_text(event.get("summary")):
        builder.say(Role.CONTEXT, summary)
    elif "tool_call_id" in event or (
        kind != "ConversationStateUpdateEvent" and any(calls_in(event))
    ):
        raise builder.fault(f'holds a call, and is of the unknown kind "{kind!s:.40}".')


def _say(content: Any, source: Any, prompter: Role, builder: ConversationBuilder) -> None:
    role = prompter if source == "user" else Role.ASSISTANT if source == "agent" else Role.CONTEXT
    if role is Role.USER:
        builder.end_turn()
    read_content(content, role, builder)
