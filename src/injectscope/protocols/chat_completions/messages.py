"""Chat Completions' requests: messages with `tool_calls`, and results in the role `tool`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from injectscope.core.conversation import Gap
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_object, as_objects, dig
from injectscope.protocols.api import LoggedRequest, SentOutput, last_reply_in
from injectscope.protocols.builder import (
    ConversationBuilder,
    decoded,
    output_content,
    read_content,
    refuse_unread,
    role_of,
    text_input,
)
from injectscope.protocols.completions import (
    Messages,
)
from injectscope.protocols.replies import (
    Json,
)

CALL_KEYS = ("tool_calls", "function_call")
_SEARCH_MODEL = re.compile(r"-search-(?:preview|api)|(?:^|/)sonar\b|:online$")


def request_body(
    model: str | None, messages: Messages, parameters: Mapping[str, Any], tools: Messages = ()
) -> Json:
    body = {"model": model} if model else {}
    offered = {"tools": [dict(tool) for tool in tools]} if tools else {}
    return {**body, "messages": [dict(message) for message in messages], **offered, **parameters}


def is_message(item: Json) -> bool:
    return "role" in item


def add(record: LoggedRequest, builder: ConversationBuilder) -> None:
    builder.offer(record.keys.get("functions"))
    if searches_unseen(record.keys):
        builder.gaps.add(Gap.MEDIA)
    for message in builder.each([*record.messages, *_replied(record.reply)]):
        add_message(message, builder)


def searches_unseen(request: Mapping[str, Any]) -> bool:
    """The provider searches the web for it, and shows neither a call nor what the model read."""
    is_a_search_model = _SEARCH_MODEL.search(str(request.get("model")))
    return request.get("web_search_options") is not None or is_a_search_model is not None


def _replied(reply: Any) -> list[Any]:
    if reply is None:
        return []
    choices = as_list(dig(reply, "choices"))
    if not choices or not all(isinstance(dig(choice, "message"), dict) for choice in choices):
        raise InputError('the reply has no "choices" with a "message".')
    first, *others = ({"role": "assistant"} | choice["message"] for choice in choices)
    if any(other.get(key) for other in others for key in CALL_KEYS):
        raise InputError("the reply has calls in several choices, and which one ran is unknown.")
    return [first]


def add_message(message: Json, builder: ConversationBuilder) -> None:
    if message.get("role") in ("tool", "function"):
        if "content" not in message:
            refuse_unread(message, builder)
        content = output_content(message.get("content"), builder)
        tool = message.get("name") or message.get("function") or message.get("tool_name")
        builder.output(message.get("tool_call_id"), content, tool=tool)
        return
    refuse_unread(message, builder, CALL_KEYS)
    content = message.get("content")
    read_content(content or message.get("refusal") or content, role_of(message, builder), builder)
    builder.new_turn()
    add_calls(message, builder)


def add_calls(message: Json, builder: ConversationBuilder) -> None:
    calls = decoded(message.get("tool_calls")) or []
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    for call in map(as_object, calls if isinstance(calls, list) else [calls]):
        inner = as_object(call.get("function") or call.get("custom")) or call
        name = inner.get("name") or call.get("function")  # Inspect names the tool so.
        if not (name and isinstance(name, str)):
            raise builder.fault(
                'has a call that lacks "function": {"name": ..., "arguments": ...}.'
            )
        given = (inner.get(key) for key in ("arguments", "args", "input", "parameters"))
        arguments = next(filter(None, given), None)
        is_custom = not call.get("function") and call.get("custom")
        builder.call(call.get("id"), name, text_input(arguments) if is_custom else arguments)


def outputs(request: Json) -> Iterator[SentOutput]:
    messages = as_objects(request.get("messages"))
    latest = last_reply_in(messages)
    calls = (call for m in messages for call in as_objects(m.get("tool_calls")))
    tools = {str(call.get("id")): dig(call, "function", "name") for call in calls}
    for n, message in enumerate(messages):
        if message.get("role") in ("tool", "function"):
            id = message.get("tool_call_id")
            tool = tools.get(str(id)) or message.get("name")
            yield SentOutput(message, "content", id, tool, n > latest)
