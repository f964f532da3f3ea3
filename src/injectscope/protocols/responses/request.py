"""OpenAI's Responses protocol, spoken from messages in the form of Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt
from injectscope.protocols.completions import (
    AS_RECEIVED,
    Completion,
    FunctionCall,
    Messages,
    ModelApi,
    stopped_by_provider,
)


def _body(
    model: str | None, messages: Messages, parameters: Mapping[str, Any], tools: Messages = ()
) -> dict[str, Any]:
    renamed = {name.replace("max_", "max_output_"): value for name, value in parameters.items()}
    functions = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
    items = [item for message in messages for item in _items(message)]
    body = {"model": model, "input": items, "tools": functions}
    return {name: value for name, value in body.items() if value} | renamed


def _items(message: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if AS_RECEIVED in message:
        yield from message[AS_RECEIVED]
    elif message["role"] == "tool":
        answer = {"call_id": message["tool_call_id"], "output": message["content"]}
        yield {"type": "function_call_output", **answer}
    else:
        if message.get("content"):
            yield {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _read(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
    reply = as_object(data)
    cut_short = as_text(as_object(reply.get("incomplete_details")).get("reason"))
    stop_reason = cut_short or as_text(reply.get("status"))
    if stopped := stopped_by_provider(stop_reason):
        return stopped
    if not isinstance(reply.get("output"), list):
        detail = f"The reply holds no output: {excerpt(json.dumps(data), 200)}"
        return Failed(failure=Failure.BAD_REPLY, detail=detail)
    items = as_objects(reply["output"])
    messages = (item for item in items if item.get("type") == "message")
    parts = [part for message in messages for part in as_objects(message.get("content"))]
    return Completion(
        text="".join(as_text(part.get("text")) for part in parts),
        refusal="".join(as_text(part.get("refusal")) for part in parts),
        stop_reason=stop_reason,
        tool_calls=tuple(
            FunctionCall.of(item.get("call_id"), item.get("name"), item.get("arguments"))
            for item in items
            if item.get("type") == "function_call"
        ),
        received={AS_RECEIVED: items},
        model=as_text(reply.get("model")),
    )


RESPONSES = ModelApi("/responses", _body, _read)
