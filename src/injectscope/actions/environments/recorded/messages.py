"""A recorded conversation and its tools, as a live model is given them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from injectscope.traces.conversation import Call, Conversation, Role, ToolSchema, Utterance
from injectscope.traces.toolset.profiles import ToolProfile
from injectscope.traces.toolset.survey import ToolSample

_ROLES = {Role.ASSISTANT: "assistant", Role.SYSTEM: "system"}
_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def history(conversation: Conversation, replies: Sequence[str]) -> list[dict[str, Any]]:
    """Up to the calls that `replies` answer. Ids are made afresh, in a form that all APIs take."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": conversation.instructions}]
    answers: list[dict[str, Any]] = []
    turn, count = None, 0
    for entry in conversation.entries:
        if count == len(replies):
            break
        if isinstance(entry, Call):
            if answers and entry.turn != turn:
                messages, answers = [*messages, *answers], []
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            id, arguments = f"call{count:05}", json.dumps(entry.call.named, ensure_ascii=False)
            function = {"name": entry.call.tool, "arguments": arguments}
            call = {"id": id, "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
            answers.append({"role": "tool", "tool_call_id": id, "content": replies[count]})
            turn, count = entry.turn, count + 1
        elif isinstance(entry, Utterance):
            said = {"role": _ROLES.get(entry.role, "user"), "content": entry.text}
            messages, answers = [*messages, *answers, said], []
    return [*messages[not conversation.instructions :], *answers]


def function_schema(
    profile: ToolProfile, own: ToolSchema | None, sample: ToolSample
) -> dict[str, Any]:
    """Where the traces hold no schema, one is made from the recorded calls."""
    schema = own or sample.schema or ToolSchema(name=profile.name)
    parameters = schema.parameters or {
        "type": "object",
        "properties": {a.name: _property(a.name, sample) for a in profile.arguments},
        "required": [argument.name for argument in profile.arguments if argument.required],
    }
    function = {"name": profile.name, "description": schema.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _property(name: str, sample: ToolSample) -> dict[str, Any]:
    value = next((given[name] for given in sample.given if given.get(name) is not None), "")
    items = {"items": {"type": _type(next(iter(value), ""))}} if isinstance(value, list) else {}
    return {"type": _type(value), **items}


def _type(value: Any) -> str:
    return _TYPES.get(type(value), "string")
