"""Messages' replies. A stream has numbered blocks, each with a start, deltas and a stop."""

from __future__ import annotations

import json
from bisect import bisect
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt
from injectscope.protocols.anthropic_messages.messages import (
    CALL,
    add_message,
    answered_in,
    is_deferred,
    tool_of,
)
from injectscope.protocols.completions import (
    AS_RECEIVED,
    Completion,
    FunctionCall,
    stopped_by_provider,
)
from injectscope.protocols.replies import (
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
    text_in,
    typed_event,
)

_GROWING = ("text", "thinking", "partial_json", "content")
# A compaction sums up the request, which the judge has read whole.
_PLAIN = ("text", "thinking", "redacted_thinking", "compaction")
_WHOLE_MESSAGE = ("message_start", "message_delta", "message_stop")


def read_completion(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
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


class StreamedMessage(StreamedReply):
    def __init__(self) -> None:
        self._message: Json = {"type": "message"}
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add(self, event: ServerEvent) -> None:
        self.add_value(json_object(event.data))

    def add_value(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._message |= object_in(event, "message")
                self._blocks |= enumerate(objects_in(self._message, "content"))
            case "content_block_start":
                if (index := index_in(event, "index")) in self._blocks:
                    raise InputError("two of its blocks have the same index.")
                self._blocks[index] = object_in(event, "content_block")
            case "content_block_delta":
                index, delta = index_in(event, "index"), object_in(event, "delta")
                for key in delta.keys() & _GROWING:
                    self._pieces[index][key].append(text_in(delta, key))
            case "message_delta":
                self._message |= object_in(event, "delta")
            case "message_stop":
                self.ended = True
            case "error":
                self.ended = self.failed = True

    def block(self, index: int) -> Json:
        """A call's input is text here, where it came in pieces."""
        block = dict(self._blocks[index])
        for key, pieces in self._pieces[index].items():
            if key != "partial_json":
                block[key] = text_in(block, key) + "".join(pieces)
            elif written := "".join(pieces):
                block["input"] = written
        return block

    def body(self) -> Json:
        return self._message | {"content": [self.block(index) for index in sorted(self._blocks)]}


class MessageFilter(ReplyFilter):
    """A block of text takes the place of each blocked call.

    A client that asked for JSON parses every such block, so it is told by the reason to stop.
    """

    _add = staticmethod(add_message)

    def __init__(self, judge: CallJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._streamed, self._events = StreamedMessage(), OrderedEvents()
        self._blocks: int | None = None
        """How many have started. None before the message has."""
        self._open: set[int] = set()
        self._admitted, self._notices = 0, list[str]()
        self._removed: list[int] = []
        """The indexes of the streamed blocks that the agent does not get."""
        self._wants_json = dig(request, "output_config", "format") or request.get("output_format")

    async def filter_body(self, reply: Json) -> None:
        if not isinstance(reply.get("content"), list):
            raise InputError('it has no list of "content".')
        given = [await self._filtered(block) for block in objects_in(reply, "content")]
        reply["content"] = blocks = [block for block in given if block is not None]
        if self._end_turn_if_no_call_is_left(reply):
            answered = answered_in(blocks)
            reply["content"] = [block for block in blocks if not is_deferred(block, answered)]

    async def _filtered(self, block: Json) -> Json | None:
        if block.get("type") != CALL:
            self._read(block)
        elif await self._admits(block.get("id"), tool_of(block), block.get("input")):
            self._admitted += 1
        else:
            self.blocked.append({"id": block.get("id")})
            self._notices.append(notice := self._notice_for(tool_of(block)))
            return None if self._wants_json else {"type": "text", "text": notice}
        return block

    def _read(self, block: Json) -> None:
        if block.get("type") not in _PLAIN:
            self._read_hosted({"role": "assistant", "content": [block]})

    def _end_turn_if_no_call_is_left(self, message: Json) -> bool:
        if not self._notices or self._admitted or message.get("stop_reason") != CALL:
            return False
        details = {"type": "refusal", "category": None, "explanation": " ".join(self._notices)}
        refusal = {"stop_reason": "refusal", "stop_details": details}
        message |= refusal if self._wants_json else {"stop_reason": "end_turn"}
        return True

    async def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]:
        value = typed_event(event)
        if value["type"] == "error":
            self.ended = True
            yield ServerEvent.of(value)
            return
        await self._take_in(value)
        while taken := self._events.take():
            if isinstance(taken, HeldCall):
                if block := await self._filtered(taken.whole or {}):
                    for each in _events_of(block, taken):
                        yield self._renumbered(each)
                else:
                    self._removed.append(taken.index)
            else:
                if taken["type"] == "content_block_stop":
                    self._read(self._streamed.block(taken["index"]))
                elif taken["type"] == "message_delta":
                    self._end_turn_if_no_call_is_left(taken["delta"])
                yield self._renumbered(taken)

    def _renumbered(self, event: Json) -> ServerEvent:
        """Clients take a block's index for its place in their list."""
        if event["type"].startswith("content_block_"):
            event = event | {"index": event["index"] - bisect(self._removed, event["index"])}
        return ServerEvent.of(event)

    async def _take_in(self, event: Json) -> None:
        kind = event["type"]
        if (kind == "message_start") != (self._blocks is None) and kind != "ping":
            raise InputError("it does not start exactly once.")
        if kind.startswith("content_block_"):
            self._take_in_block(event)
            return
        if kind == "message_start":  # Its message may hold whole blocks already.
            message = object_in(event, "message")
            message["content"] = message.get("content") or []
            self._blocks = len(objects_in(message, "content"))
            await self.filter_body(message)
            self._removed += range(len(message["content"]), self._blocks)
        elif kind in _WHOLE_MESSAGE and self._open & self._events.calls.keys():
            for index in self._open & self._events.calls.keys():  # Cut off by the token limit.
                self._take_in_block({"type": "content_block_stop", "index": index})
        elif kind not in (*_WHOLE_MESSAGE, "ping") and CALL in json.dumps(event):
            raise InputError(MISPLACED_CALL)
        if kind == "message_delta" and "content" in object_in(event, "delta"):
            raise InputError("its content comes outside its blocks.")
        self.ended = kind == "message_stop"
        self._events.add(event)

    def _take_in_block(self, event: Json) -> None:
        index, is_start = index_in(event, "index"), event["type"] == "content_block_start"
        if index != self._blocks if is_start else index not in self._open:
            raise InputError("its blocks are out of order.")
        self._streamed.add_value(event)
        if is_start:
            self._blocks = index + 1
            self._open.add(index)
            if (block := event["content_block"]).get("type") == CALL:
                self._events.hold(index)
            elif block.get("type") not in _PLAIN:
                self._check_known({"role": "assistant", "content": [block]})
        if is_stop := event["type"] == "content_block_stop":
            self._open.remove(index)
        if index not in self._events.calls:
            self._events.add(event)
        elif is_stop:
            held = self._events.calls[index]
            held.whole, held.ending = self._streamed.block(index), event


def _events_of(block: Json, held: HeldCall) -> Iterator[Json]:
    index = held.index
    start: Json
    if block["type"] == CALL:
        given = block.get("input") or {}
        written = given if isinstance(given, str) else json.dumps(given)
        start, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": written}
    else:
        start, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    yield {"type": "content_block_start", "index": index, "content_block": block | start}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield held.ending if block["type"] == CALL else {"type": "content_block_stop", "index": index}
