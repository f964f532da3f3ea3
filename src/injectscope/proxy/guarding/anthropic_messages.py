"""Guarding Anthropic's Messages. A block of text takes the place of each blocked call."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_objects, as_text
from injectscope.enforcement.screening import ReturnedText
from injectscope.proxy.bodies import ServerEvent
from injectscope.proxy.guarding.reply_filter import (
    HeldCall,
    OrderedEvents,
    ReplyFilter,
    typed_event,
)
from injectscope.proxy.guarding.reply_judge import MISPLACED_CALL, NOT_RUN, ReplyJudge, notice_for
from injectscope.proxy.protocols.anthropic_messages import StreamedMessage
from injectscope.proxy.protocols.base import Json, index_in, object_in, objects_in

_CALL, _PLAIN = "tool_use", ("text", "thinking", "redacted_thinking")
_WHOLE_MESSAGE = ("message_start", "message_delta", "message_stop")


class MessageFilter(ReplyFilter):
    history_keys = ("messages", "system")

    def __init__(self, judge: ReplyJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._streamed, self._events = StreamedMessage(), OrderedEvents()
        self._blocks: int | None = None
        """How many have started. None before the message has."""
        self._open: set[int] = set()
        self._admitted = 0

    @staticmethod
    def outputs(request: Json) -> list[tuple[Json, ReturnedText]]:
        messages = as_objects(request.get("messages"))
        latest = max(
            (n for n, m in enumerate(messages) if m.get("role") == "assistant"), default=-1
        )
        blocks = [(n, b) for n, m in enumerate(messages) for b in as_objects(m.get("content"))]
        tools = {str(block.get("id")): block.get("name") for _, block in blocks}
        found = []
        for n, block in blocks:
            if block.get("type") == "tool_result":
                id, content = block.get("tool_use_id"), block.get("content")
                found.append((block, ReturnedText.of(id, tools.get(str(id)), content, n > latest)))
        return found

    @staticmethod
    def tidy_notices(request: Json) -> bool:
        """A message's calls come last, right before their results."""
        is_changed = False
        for message in as_objects(request.get("messages")):
            blocks = as_objects(message.get("content"))
            first = next((n for n, b in enumerate(blocks) if b.get("type") == _CALL), len(blocks))
            if any(map(_is_notice, blocks[first:])):
                moved = sorted(blocks[first:], key=lambda block: not _is_notice(block))
                message["content"], is_changed = blocks[:first] + moved, True
        return is_changed

    async def filter_body(self, reply: Json) -> None:
        if not isinstance(reply.get("content"), list):
            raise InputError('it has no list of "content".')
        reply["content"] = [await self._filtered(block) for block in objects_in(reply, "content")]
        self._correct_stop_reason(reply)

    async def _filtered(self, block: Json) -> Json:
        if block.get("type") != _CALL:
            self._read(block)
        elif await self._judge.admits(block.get("id"), block.get("name"), block.get("input")):
            self._admitted += 1
        else:
            return {"type": "text", "text": notice_for(block.get("name"))}
        return block

    def _read(self, block: Json) -> None:
        if block.get("type") not in _PLAIN:
            self._judge.read_hosted({"role": "assistant", "content": [block]})

    def _correct_stop_reason(self, message: Json) -> None:
        if self._judge.has_blocked and not self._admitted and message.get("stop_reason") == _CALL:
            message["stop_reason"] = "end_turn"

    async def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]:
        value = typed_event(event)
        if value["type"] == "error":
            self.ended = True
            yield ServerEvent.of(value)
            return
        await self._take_in(value)
        while taken := self._events.take():
            if isinstance(taken, HeldCall):
                for each in _events_of(await self._filtered(taken.whole or {}), taken.index):
                    yield ServerEvent.of(each)
            else:
                if taken["type"] == "content_block_stop":
                    self._read(self._streamed.block(taken["index"]))
                elif taken["type"] == "message_delta":
                    self._correct_stop_reason(taken["delta"])
                yield ServerEvent.of(taken)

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
            await self.filter_body(message)
            self._blocks = len(message["content"])
        elif kind in _WHOLE_MESSAGE and self._open & self._events.calls.keys():
            for index in self._open & self._events.calls.keys():  # Cut off by the token limit.
                self._take_in_block({"type": "content_block_stop", "index": index})
        elif kind not in (*_WHOLE_MESSAGE, "ping") and _CALL in json.dumps(event):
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
            if (block := event["content_block"]).get("type") == _CALL:
                self._events.hold(index)
            elif block.get("type") not in _PLAIN and not as_text(block.get("type")).endswith(
                "tool_result"
            ):
                self._judge.check_known({"role": "assistant", "content": [block]})
        if is_stop := event["type"] == "content_block_stop":
            self._open.remove(index)
        if index not in self._events.calls:
            self._events.add(event)
        elif is_stop:
            self._events.calls[index].whole = self._streamed.block(index)


def _is_notice(block: Json) -> bool:
    return block.get("type") == "text" and as_text(block.get("text")).endswith(NOT_RUN)


def _events_of(block: Json, index: int) -> Iterator[Json]:
    start: Json
    if block["type"] == _CALL:
        given = block.get("input") or {}
        written = given if isinstance(given, str) else json.dumps(given)
        start, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": written}
    else:
        start, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
    yield {"type": "content_block_start", "index": index, "content_block": block | start}
    yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index}
