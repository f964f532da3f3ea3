"""Anthropic's Messages protocol, spoken from messages in the form of Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Mapping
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
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] != "system" and (blocks := _blocks(message)):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    body = {
        "model": model,
        "system": "\n\n".join(m["content"] for m in messages if m["role"] == "system"),
        "messages": turns,
        "tools": [_tool(tool["function"]) for tool in tools],
    }
    return {name: value for name, value in body.items() if value} | dict(parameters)


def _tool(function: Mapping[str, Any]) -> dict[str, Any]:
    described = {key: function[key] for key in ("name", "description") if function.get(key)}
    return described | {"input_schema": {"type": "object", **function["parameters"]}}


def _blocks(message: Mapping[str, Any]) -> list[Any]:
    if AS_RECEIVED in message:
        return list(message[AS_RECEIVED])
    text = message.get("content")
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}]
    uses = (
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": json.loads(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    )
    return [*([{"type": "text", "text": text}] if text else []), *uses]


def _read(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
    reply = as_object(data)
    stop_reason = as_text(reply.get("stop_reason"))
    if stopped := stopped_by_provider(stop_reason):
        return stopped
    blocks = as_objects(reply.get("content"))
    calls = tuple(
        FunctionCall.of(block.get("id"), block.get("name"), block.get("input"))
        for block in blocks
        if block.get("type") == "tool_use"
    )
    if not isinstance(reply.get("content"), list) or (stop_reason == "tool_use" and not calls):
        detail = f"The reply lacks its content or its tool call: {excerpt(json.dumps(data), 200)}"
        return Failed(failure=Failure.BAD_REPLY, detail=detail)
    return Completion(
        text="".join(as_text(block.get("text")) for block in blocks),
        stop_reason=stop_reason,
        tool_calls=calls,
        received={AS_RECEIVED: blocks},
        model=as_text(reply.get("model")),
    )


MESSAGES = ModelApi("/messages", _body, _read, "x-api-key", (("anthropic-version", "2023-06-01"),))
