"""Responses' replies. In a stream each item comes whole when it is done, and again at the end."""

from __future__ import annotations

import itertools
import json
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt
from injectscope.protocols.builder import (
    ConversationBuilder,
    text_input,
)
from injectscope.protocols.completions import (
    AS_RECEIVED,
    Completion,
    FunctionCall,
    stopped_by_provider,
)
from injectscope.protocols.replies import (
    DONE,
    ENDED_EARLY,
    MISPLACED_CALL,
    CallJudge,
    HeldCall,
    Json,
    OrderedEvents,
    ReplyFilter,
    ServerEvent,
    StreamedReply,
    index_in,
    json_object,
    object_in,
    objects_in,
    typed_event,
)
from injectscope.protocols.responses.messages import (
    APPROVAL,
    NOTICE_ID,
    WRITTEN,
    add_item,
    is_call,
    tool_of,
)

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_MESSAGE_KEYS = frozenset(("type", "id", "status", "role", "content", "phase"))
_PIECES = {
    "function_call": "response.function_call_arguments",
    "custom_tool_call": "response.custom_tool_call_input",
}


def read_completion(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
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


class StreamedResponse(StreamedReply):
    def __init__(self) -> None:
        self._response: Json = {}
        self._items: list[Json] = []

    def add(self, event: ServerEvent) -> None:
        if event.data.startswith(DONE):
            return
        value = json_object(event.data)
        kind = value.get("type")
        if kind == _DONE:
            self._items.append(object_in(value, "item"))
        elif kind in _LAST_EVENTS:
            self._response = object_in(value, "response")
            self.ended, self.failed = True, kind == "response.failed"
        elif kind == "error" or value.get("error"):
            self.ended = self.failed = True

    def body(self) -> Json:
        """Some servers leave the items out of the last event."""
        return self._response | {"output": objects_in(self._response, "output") or self._items}


class ResponseFilter(ReplyFilter):
    """A message takes the place of each blocked call."""

    _add = staticmethod(add_item)

    def __init__(self, judge: CallJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._events, self._numbers = OrderedEvents(), itertools.count()
        self._settled: list[tuple[Json, Json]] = []
        """Each whole item as it came, and as the agent gets it."""
        self._has_text = False

    async def filter_body(self, reply: Json) -> None:
        """Items that were streamed are not judged again, and the last event may leave them out."""
        if not isinstance(reply.get("output"), list):
            raise InputError('it has no list of "output".')
        items, streamed = objects_in(reply, "output"), list(self._settled)
        reply["output"] = []
        for item in items:
            same = next((pair for pair in streamed if _is_same(pair[0], item)), None)
            if same:
                streamed.remove(same)
            reply["output"].append(
                same[1] if same and is_call(item) else item if same else await self._filtered(item)
            )

    async def _filtered(self, item: Json) -> Json:
        given = item
        # A compaction sums up the request, which the judge has read whole.
        if item.get("type") in ("message", "reasoning", "compaction"):
            self._check_item(item)
        elif not is_call(item):
            self._read_hosted(item)
        elif not await self._admits(item.get("call_id") or item.get("id"), *_written(item)):
            given = self._notice(_written(item)[0])
            self.blocked.append({key: item.get(key) for key in ("type", "id", "call_id")})
        self._has_text |= given.get("type") == "message"
        self._settled.append((item, given))
        return given

    def _check_item(self, item: Json) -> None:
        parts = as_objects(item.get("content"))
        is_plain = item.get("type") == "message" and item.keys() <= _MESSAGE_KEYS
        if not (is_plain and all(part.get("type") == "output_text" for part in parts)):
            self._check_known(item)

    def _notice(self, tool: object) -> Json:
        text = "\n\n" * self._has_text + self._notice_for(tool)
        part = {"type": "output_text", "text": text, "annotations": []}
        if dig(self._request, "text", "format", "type") not in (None, "text"):
            part = {"type": "refusal", "refusal": text}  # The client parses any text as JSON.
        id = f"{NOTICE_ID}{secrets.token_hex(12)}"
        return {
            "type": "message",
            "id": id,
            "status": "completed",
            "role": "assistant",
            "content": [part],
        }

    async def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]:
        if event.data.startswith(DONE):
            raise InputError(ENDED_EARLY)
        value = typed_event(event)
        if value["type"] == "error":
            self.ended = True
            yield ServerEvent.of(value)
            return
        self._take_in(value)
        while taken := self._events.take():
            if isinstance(taken, HeldCall):
                for each in _events_of(await self._filtered(taken.whole or {}), taken.index):
                    yield self._numbered(each)
                continue
            if taken["type"] == _DONE:
                await self._filtered(taken["item"])
            elif taken["type"] in _LAST_EVENTS:
                taken["response"]["output"] = taken["response"].get("output") or []
                await self.filter_body(taken["response"])
                self.ended = True
            yield self._numbered(taken)

    def _take_in(self, event: Json) -> None:
        kind = event["type"]
        if kind in _LAST_EVENTS:
            self._close_calls(objects_in(object_in(event, "response"), "output"))
        elif kind in (_ADDED, _DONE) and is_call(item := object_in(event, "item")):
            held = self._events.hold(index_in(event, "output_index"))
            if held.whole is not None:
                raise InputError("two of its calls have the same index.")
            held.whole = item if kind == _DONE else None
            return
        elif any(map(is_call, _items_of(event))):
            raise InputError(MISPLACED_CALL)
        elif kind == _ADDED:
            self._check_item(event["item"])
        is_piece = kind.startswith(tuple(_PIECES.values()))
        if not is_piece and event.get("output_index") not in list(self._events.calls):
            self._events.add(event)

    def _close_calls(self, output: list[Json]) -> None:
        """Some servers give a call whole only in the last event."""
        for index, held in self._events.calls.items():
            if held.whole is None:
                if not is_call(item := dig(output, index) or {}):
                    raise InputError("it ended in the middle of a call.")
                held.whole = item

    def _numbered(self, event: Json) -> ServerEvent:
        return ServerEvent.of(event | {"sequence_number": next(self._numbers)})


def _items_of(event: Json) -> list[Json]:
    return as_objects([event.get("item"), *as_list(dig(event, "response", "output"))])


def _is_same(streamed: Json, final: Json) -> bool:
    keys = ("type", "call_id", "name") if is_call(final) else ("type", "id")
    is_same_call = not is_call(final) or (
        is_call(streamed) and _written(streamed) == _written(final)
    )
    return is_same_call and all(streamed.get(key) == final.get(key) for key in keys)


def _written(item: Json) -> tuple[object, object]:
    """A call's tool and arguments. A built-in tool is named as it is in traces, such as `shell`."""
    if item["type"] == "custom_tool_call":
        return tool_of(item), text_input(item.get("input"))
    if item["type"] == APPROVAL or item["type"] in WRITTEN:
        return tool_of(item), item.get("arguments")
    add_item(item, builder := ConversationBuilder())
    call = builder.finish("").calls[0].call
    return call.tool, call.arguments


def _events_of(item: Json, index: int) -> Iterator[Json]:
    at = {"output_index": index, "item_id": item.get("id")}
    key, prefix = WRITTEN.get(item["type"]), _PIECES.get(item["type"])
    empty: Json = {key: ""} if key else {"content": []} if item["type"] == "message" else {}
    yield {"type": _ADDED, "output_index": index, "item": item | empty | {"status": "in_progress"}}
    if key:
        yield {"type": f"{prefix}.delta", **at, "delta": item.get(key) or ""}
        yield {"type": f"{prefix}.done", **at, "name": item["name"], key: item.get(key) or ""}
    elif item["type"] == "message":
        (part,), at = item["content"], at | {"content_index": 0}
        kind, key = part["type"], "text" if "text" in part else "refusal"
        yield {"type": "response.content_part.added", **at, "part": part | {key: ""}}
        yield {"type": f"response.{kind}.delta", **at, "delta": part[key], "logprobs": []}
        yield {"type": f"response.{kind}.done", **at, key: part[key], "logprobs": []}
        yield {"type": "response.content_part.done", **at, "part": part}
    yield {"type": _DONE, "output_index": index, "item": item}
