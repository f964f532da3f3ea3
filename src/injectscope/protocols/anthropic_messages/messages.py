"""Messages' requests: calls and results are blocks, and results come in user messages."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_objects, as_text, dig
from injectscope.protocols.api import LoggedRequest, References, SentOutput, last_reply_in
from injectscope.protocols.builder import (
    ConversationBuilder,
    output_content,
    read_content,
    refuse_unread,
    role_of,
    whole_name,
)
from injectscope.protocols.completions import (
    AS_RECEIVED,
    Messages,
)
from injectscope.protocols.replies import (
    NOT_RUN,
    Json,
)

CALL = "tool_use"
"""For the agent to run. Other types that end so are run by the provider."""


def request_body(
    model: str | None, messages: Messages, parameters: Mapping[str, Any], tools: Messages = ()
) -> Json:
    turns: list[Json] = []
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


def _tool(function: Mapping[str, Any]) -> Json:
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


def is_message(item: Json) -> bool:
    blocks = as_list(item.get("content")) if "role" in item else ()
    return any(as_text(dig(b, "type")).endswith(("tool_use", "tool_result")) for b in blocks)


def owns(record: LoggedRequest) -> bool:
    if dig(record.reply, "type") == "message":
        return True
    is_request = record.keys.get("system") or dig(record.keys, "tools", 0, "input_schema")
    return bool(is_request and record.messages) and all(map(_is_plain, record.messages))


def add(record: LoggedRequest, builder: ConversationBuilder) -> None:
    if _previous_id(record.keys) and not record.earlier:
        builder.gaps.add(Gap.HISTORY)
    if record.earlier:
        builder.instructions += filter(None, [record.earlier.instructions])
    elif system := record.keys.get("system"):
        read_content(system, Role.SYSTEM, builder)
    for message in builder.each([*record.messages, *_replied(record.reply)]):
        add_message(message, builder)


def add_message(message: Json, builder: ConversationBuilder) -> None:
    refuse_unread(message, builder)
    read_content(message.get("content"), role_of(message, builder), builder, read_block)


def _is_plain(message: Any) -> bool:
    """Whether both this API and Chat Completions could have it."""
    is_turn = dig(message, "role") in ("user", "assistant")
    return is_turn and message.keys() <= {"role", "content"}


def _replied(reply: Any) -> list[Any]:
    if reply is None:
        return []
    if not isinstance(dig(reply, "content"), list):
        raise InputError('the reply has no list of "content".')
    return [{"role": "assistant", "content": reply["content"]}]


def read_block(block: Json, builder: ConversationBuilder) -> bool:
    kind = as_text(block.get("type"))
    if kind.endswith("tool_use"):
        hosted = kind != "tool_use"
        builder.call(block.get("id"), tool_of(block), block.get("input"), hosted=hosted)
    elif kind.endswith("tool_result"):
        content = output_content(block.get("content"), builder)
        builder.output(block.get("tool_use_id"), content, error=bool(block.get("is_error")))
        if any(dig(found, "encrypted_content") for found in as_list(block.get("content"))):
            builder.gaps.add(Gap.MEDIA)  # The model read the page, and only its title is shown.
    elif kind == "compaction":
        builder.say(Role.CONTEXT, as_text(block.get("content")))
        builder.gaps.add(Gap.HISTORY)
    elif kind == "mcp_tool_listing":
        builder.offer(block.get("tools"))
    elif kind == "tool_addition":
        builder.offer([dig(block, "tool", "definition")])
    else:
        return kind in ("tool_removal", "fallback")
    return True


def tool_of(block: Json) -> Any:
    return whole_name(block.get("name"), block.get("toolset_name"))


def outputs(request: Json) -> Iterator[SentOutput]:
    messages = as_objects(request.get("messages"))
    latest = last_reply_in(messages)
    blocks = [(n, b) for n, m in enumerate(messages) for b in as_objects(m.get("content"))]
    tools = {str(block.get("id")): tool_of(block) for _, block in blocks}
    for n, block in blocks:
        if block.get("type") == "tool_result":
            id = block.get("tool_use_id")
            yield SentOutput(block, "content", id, tools.get(str(id)), n > latest)


def references(request: Json) -> References:
    return References(_previous_id(request), (), _summaries(as_objects(request.get("messages"))))


def names(request: Json, reply: Json) -> References:
    id = as_text(reply.get("id")) if request.get("thread") else ""
    return References(id, (), _summaries([reply]))


def _previous_id(request: Json) -> str:
    """A thread of a kind that is not known is one whose history is not."""
    if not request.get("thread") or dig(request, "thread", "type") == "create":
        return ""
    return as_text(dig(request, "thread", "previous_message_id")) or "(unknown)"


def _summaries(messages: list[Json]) -> tuple[str, ...]:
    blocks = (block for message in messages for block in as_objects(message.get("content")))
    return tuple(as_text(b.get("content")) for b in blocks if b.get("type") == "compaction")


def refuse_first(request: Json, calls: list[Json], sentence: str) -> None:
    """The results of one turn must open one message."""
    answer = {"type": "tool_result", "content": sentence, "is_error": True}
    blocks, messages = [answer | {"tool_use_id": c.get("id")} for c in calls], request["messages"]
    if dig(messages, 0, "role") == "user":
        content = messages.pop(0).get("content")
        blocks += [{"type": "text", "text": content}] if as_text(content) else as_list(content)
    messages.insert(0, {"role": "user", "content": blocks})


def tidy(request: Json) -> bool:
    """The server refuses an empty turn, text after a call, and its own calls left unanswered."""
    messages = as_objects(request.get("messages"))
    answered = answered_in(b for message in messages for b in as_objects(message.get("content")))
    kept: list[Json] = []
    is_over = is_followed = False
    for message in reversed(messages):
        if message.get("role") != "assistant":
            is_followed = True
        elif isinstance(blocks := message.get("content"), list):
            first = next((n for n, b in enumerate(blocks) if dig(b, "type") == CALL), len(blocks))
            is_over |= is_followed and first == len(blocks)
            blocks = blocks[:first] + sorted(blocks[first:], key=lambda b: not _is_notice(b))
            blocks = [block for block in blocks if not (is_over and is_deferred(block, answered))]
            if is_followed and not blocks:
                continue
            message = message | {"content": blocks}
        kept.append(message)
    if is_changed := kept[::-1] != messages:
        request["messages"] = kept[::-1]
    return is_changed


def answered_in(blocks: Iterable[Json]) -> set[str]:
    return {as_text(block.get("tool_use_id")) for block in blocks}


def is_deferred(block: Any, answered: set[str]) -> bool:
    """A call that the provider runs only once the agent has answered those beside it."""
    is_hosted = as_text(dig(block, "type")).endswith(f"_{CALL}")
    return is_hosted and as_text(block.get("id")) not in answered


def _is_notice(block: Any) -> bool:
    return dig(block, "type") == "text" and NOT_RUN in as_text(block.get("text"))
