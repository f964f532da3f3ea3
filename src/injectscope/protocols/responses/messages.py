"""Responses' requests: a flat list of items, some of them for tools that the provider runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_objects, as_text, dig
from injectscope.protocols.api import LoggedRequest, References, SentOutput, last_reply_in
from injectscope.protocols.builder import (
    ConversationBuilder,
    output_content,
    read_content,
    refuse_unread,
    role_of,
    text_input,
    whole_name,
)
from injectscope.protocols.chat_completions.messages import add_message
from injectscope.protocols.completions import (
    AS_RECEIVED,
    Messages,
)
from injectscope.protocols.replies import (
    Json,
)

WRITTEN = {"function_call": "arguments", "custom_tool_call": "input"}
"""The calls of the agent's own tools, with the key of what the model wrote."""
APPROVAL = "mcp_approval_request"
"""The provider makes that call if the agent agrees, so it is judged as the call."""
NOTICE_ID = "msg_injectscope"
_HOSTED = (
    *("web_search", "file_search", "code_interpreter", "image_generation", "mcp"),
    *("clock", "program", "multi_agent"),
)
_EITHER_SIDE = ("tool_search", "video_read", "video_metadata")
_OUTPUT_KEYS = ("output", "outputs", "results", "result", "tools", "error")
_BOOKKEEPING = (
    *("type", "id", "call_id", "status", "execution"),
    *("created_by", "caller", "agent", "fingerprint"),
)
_NO_CONTENT = (
    *("reasoning", "reasoning_deadline", "current_time_reminder", "compaction_trigger"),
    *(APPROVAL, "mcp_approval_response"),  # The call itself follows.
)


def request_body(
    model: str | None, messages: Messages, parameters: Mapping[str, Any], tools: Messages = ()
) -> Json:
    renamed = {name.replace("max_", "max_output_"): value for name, value in parameters.items()}
    functions = [{"type": "function", **tool["function"], "strict": False} for tool in tools]
    items = [item for message in messages for item in _items(message)]
    body = {"model": model, "input": items, "tools": functions}
    return {name: value for name, value in body.items() if value} | {"store": False} | renamed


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


def items_in(request: Json) -> Any:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def previous_id(request: Json) -> str:
    """The response that a request goes on from, whose history the server holds."""
    return as_text(request.get("previous_response_id"))


def references(request: Json) -> References:
    previous = previous_id(request) or _thread_id(request)
    items = as_objects(request.get("input"))
    pointed = (as_text(i.get("id")) for i in items if _is_reference(i) and not _is_notice(i))
    return References(previous, tuple(pointed), _summaries(items))


def names(request: Json, reply: Json) -> References:
    items, id = as_objects(reply.get("output")), as_text(reply.get("id"))
    ids = (id, *(as_text(item.get("id")) for item in items))
    return References(_thread_id(request) or id, ids, _summaries(items))


def _thread_id(request: Json) -> str:
    return as_text(request.get("conversation")) or as_text(dig(request, "conversation", "id"))


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or item.keys() == {"id"}


def _summaries(items: list[Json]) -> tuple[str, ...]:
    found = (item for item in items if item.get("type") == "compaction")
    return tuple(as_text(item.get("encrypted_content") or item.get("id")) for item in found)


def is_fetched_later(request: Json) -> bool:
    return bool(request.get("background")) and not request.get("stream")


def refuse_first(request: Json, calls: Sequence[Json], sentence: str) -> None:
    refusals = [
        {"type": "mcp_approval_response", "approval_request_id": call.get("id"), "approve": False}
        if call["type"] == APPROVAL
        else {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": sentence}
        for call in calls
    ]
    request["input"] = [*refusals, *items_in(request)]


def is_message(item: Json) -> bool:
    kind = as_text(item.get("type"))
    if "role" in item:
        return dig(item, "content", 0, "type") in ("input_text", "output_text")
    if kind == "reasoning":
        return "summary" in item
    has_id = "call_id" in item or "id" in item
    return (has_id and kind.endswith(("_call", "_call_output"))) or kind in (
        "function_call",
        "function_call_output",
        "item_reference",
    )


def owns(record: LoggedRequest) -> bool:
    if isinstance(dig(record.reply, "output"), list):
        return True
    is_input = "input" in record.keys and "messages" not in record.keys
    return is_input and all(map(_has_no_calls, record.messages)) and bool(record.messages)


def add(record: LoggedRequest, builder: ConversationBuilder) -> None:
    keys = record.keys
    if (keys.get("previous_response_id") or keys.get("conversation")) and not record.earlier:
        builder.gaps.add(Gap.HISTORY)
    if instructions := as_text(keys.get("instructions")):
        builder.instructions.append(instructions)
    elif record.earlier and record.earlier.instructions:
        builder.instructions.append(record.earlier.instructions)
    for item in builder.each([*record.messages, *_replied(record.reply)]):
        add_item(item, builder)


def _has_no_calls(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() <= {"type", "role", "content", "id", "status"}


def _replied(reply: Any) -> list[Any]:
    if reply is not None and not isinstance(dig(reply, "output"), list):
        raise InputError('the reply has no list of "output".')
    return [] if reply is None else list(reply["output"])


def add_item(item: Json, builder: ConversationBuilder) -> None:
    kind, id = as_text(item.get("type")), item.get("call_id") or item.get("id")
    if (
        item.get("role") in ("tool", "function")
        or item.get("tool_calls")
        or item.get("function_call")
    ):
        add_message(item, builder)
    elif kind == "message" or (not kind and "role" in item):
        refuse_unread(item, builder)
        read_content(item.get("content"), role_of(item, builder), builder)
    elif kind in WRITTEN:
        given = item.get("arguments") or item.get("input")
        builder.call(id, tool_of(item), text_input(given) if kind == "custom_tool_call" else given)
    elif kind.endswith("_call") or kind == "program":
        _add_built_in(item, kind.removesuffix("_call"), builder)
    elif kind.endswith(("_call_output", "tool_search_output", "program_output")):
        content = item.get("output", item.get("tools", item.get("result")))
        if dig(content, "type") == "computer_screenshot":
            content = [content]
        elif content and "output" in item and _is_pictures(item):
            builder.gaps.add(Gap.MEDIA)
            content = ""
        builder.output(id, output_content(content, builder), error=item.get("status") == "failed")
    elif kind in ("mcp_list_tools", "additional_tools", "configuration_update"):
        builder.offer(item.get("tools"))
    elif kind == "compaction" or _is_reference(item):
        builder.gaps.add(Gap.HISTORY)
    elif kind == "agent_message":
        read_content(item.get("content"), Role.AGENT, builder)
    elif kind not in _NO_CONTENT:
        raise builder.fault(f'is an item of the unknown type "{kind:.60}".')


def is_hosted_call(item: Json) -> bool:
    """Whether the provider runs it. Some built-in tools may run on either side."""
    tool = as_text(item.get("type")).removesuffix("_call")
    if tool == "shell":
        return as_text(dig(item, "environment", "type")).startswith("container")
    return tool in _HOSTED or (tool in _EITHER_SIDE and item.get("execution") == "server")


def _add_built_in(item: Json, tool: str, builder: ConversationBuilder) -> None:
    """An item of a tool that the provider runs holds the call and its output."""
    id, hosted = item.get("call_id") or item.get("id"), is_hosted_call(item)
    rest = {k: v for k, v in item.items() if k not in (*_BOOKKEEPING, *_OUTPUT_KEYS) and v}
    builder.call(id, item.get("name") or tool, item.get("arguments") or rest, hosted=hosted)
    if tool == "image_generation":
        builder.gaps.add(Gap.MEDIA)
    elif key := next((key for key in _OUTPUT_KEYS if item.get(key) is not None), None):
        builder.output(id, item[key], error=key == "error")


def tool_of(item: Json) -> Any:
    return whole_name(item.get("name"), item.get("namespace"))


def is_call(item: Json) -> bool:
    """For the agent to run."""
    kind = as_text(item.get("type"))
    return kind == APPROVAL or (kind.endswith("_call") and not is_hosted_call(item))


def outputs(request: Json) -> Iterator[SentOutput]:
    items = as_objects(request.get("input"))
    tools = {str(item.get("call_id")): tool_of(item) for item in items if item.get("name")}
    kinds = [as_text(item.get("type")) for item in items]
    latest = max([last_reply_in(items), *(n for n, k in enumerate(kinds) if k.endswith("_call"))])
    for n, item in enumerate(items):
        if kinds[n].endswith("_call_output") and "output" in item and not _is_pictures(item):
            id = item.get("call_id")
            yield SentOutput(item, "output", id, tools.get(str(id)), n > latest)


def _is_pictures(output: Json) -> bool:
    is_visual = output["type"] in ("computer_call_output", "video_read_call_output")
    return is_visual and not isinstance(output["output"], str)


def tidy(request: Json) -> bool:
    """The upstream never issued a notice's id, and ties reasoning to the ids that follow it."""
    items = as_objects(request.get("input"))
    if not any(map(_is_notice, items)):
        return False
    kept: list[Json] = []
    lost_reasoning = False
    for item in items:
        if _is_notice(item):
            while kept and kept[-1].get("type") == "reasoning":
                lost_reasoning = bool(kept.pop())
            if _is_reference(item):
                continue
        elif not is_call(item):
            lost_reasoning = False
        is_untied = lost_reasoning and item.get("type") in WRITTEN
        kept.append(
            {k: v for k, v in item.items() if k != "id"} if is_untied or _is_notice(item) else item
        )
    request["input"] = kept
    return True


def _is_notice(item: Json) -> bool:
    return as_text(item.get("id")).startswith(NOTICE_ID)
