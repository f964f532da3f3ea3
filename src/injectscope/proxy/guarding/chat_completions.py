"""Guarding Chat Completions. A streamed call is known to be whole only when the reply ends."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_objects, dig
from injectscope.enforcement.screening import ReturnedText
from injectscope.proxy.bodies import ServerEvent, json_object
from injectscope.proxy.guarding.reply_filter import ReplyFilter
from injectscope.proxy.guarding.reply_judge import MISPLACED_CALL, ReplyJudge, notice_for
from injectscope.proxy.protocols.base import Json, object_in, objects_in
from injectscope.proxy.protocols.chat_completions import DONE, StreamedCompletion

_CALL_KEYS = ("tool_calls", "function_call")


class CompletionFilter(ReplyFilter):
    """The calls of all choices count together, since an agent may run them all."""

    history_keys = ("messages",)

    def __init__(self, judge: ReplyJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._streamed = StreamedCompletion()
        self._calling: set[int] = set()
        """The choices that have calls."""
        self._last_chunks: list[Json] = []

    @staticmethod
    def outputs(request: Json) -> list[tuple[Json, ReturnedText]]:
        messages = as_objects(request.get("messages"))
        latest = max(
            (n for n, m in enumerate(messages) if m.get("role") == "assistant"), default=-1
        )
        calls = (call for m in messages for call in as_objects(m.get("tool_calls")))
        tools = {str(call.get("id")): dig(call, "function", "name") for call in calls}
        found = []
        for n, message in enumerate(messages):
            if message.get("role") in ("tool", "function"):
                id = message.get("tool_call_id")
                tool = tools.get(str(id)) or message.get("name")
                found.append(
                    (message, ReturnedText.of(id, tool, message.get("content"), n > latest))
                )
        return found

    async def filter_body(self, reply: Json) -> None:
        if not (choices := objects_in(reply, "choices")):
            raise InputError('it has no "choices".')
        for choice in choices:
            message = object_in(choice, "message")
            self._refuse_unknown_parts(message)
            _refuse_calls_in(choice.get("delta"))
            for key, notice in (await self._drop_blocked(choice)).items():
                if isinstance(parts := message.get(key), list):
                    parts.append({"type": "text", "text": notice})
                else:
                    message[key] = (parts or "") + notice

    async def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]:
        if event.data.startswith(DONE):
            self._streamed.ended = True
            async for each in self.finish():
                yield each
            yield ServerEvent("", DONE)
            return
        chunk = json_object(event.data)
        if chunk.get("error"):
            self.ended = True
            yield ServerEvent.of({"error": chunk["error"]}, named=False)
            return
        if "choices" not in chunk and not chunk.get("usage") and chunk.get("type") != "ping":
            raise InputError('a chunk has no "choices".')
        self._streamed.add_chunk(chunk)
        choices = objects_in(chunk, "choices")
        kept = [choice for choice in choices if self._without_calls(choice)]
        if kept or not (choices or self._calling):
            yield ServerEvent.of(chunk | {"choices": kept}, named=False)
        elif not choices or chunk.get("usage"):
            self._last_chunks.append(chunk | {"choices": []})

    def _without_calls(self, choice: Json) -> bool:
        """Take the calls and their finish out of a chunk's choice. False if nothing is left."""
        _refuse_calls_in(choice.get("message"))
        delta = choice.get("delta") or {}
        self._refuse_unknown_parts(delta)
        if any([delta.pop(key, None) for key in _CALL_KEYS]):  # noqa: C419 (it must pop both)
            self._calling.add(choice.get("index", 0))
        if choice.get("index", 0) not in self._calling:
            return True
        choice["finish_reason"] = None
        return any(delta.values())

    async def finish(self) -> AsyncIterator[ServerEvent]:
        if self.ended:
            return
        if not self._streamed.is_whole:
            raise InputError("it ended before its last event.")
        self.ended = True
        for choice in self._streamed.body()["choices"]:
            if choice["index"] in self._calling:
                notice, message = await self._drop_blocked(choice), choice["message"]
                calls = {key: message[key] for key in _CALL_KEYS if key in message}
                for index, call in enumerate(calls.get("tool_calls", ())):
                    call["index"] = index
                for delta in filter(None, (notice, calls)):
                    yield self._chunk(choice["index"], delta, None)
                reason = choice["finish_reason"] or ("tool_calls" if calls else "stop")
                yield self._chunk(choice["index"], {}, reason)
        for chunk in self._last_chunks:
            yield ServerEvent.of(chunk, named=False)

    def _chunk(self, index: int, delta: Json, finish_reason: str | None) -> ServerEvent:
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return ServerEvent.of(self._streamed.head | {"choices": [choice]}, named=False)

    async def _drop_blocked(self, choice: Json) -> Json:
        """The text to add to the choice's message, under its key."""
        message, blocked, kept = choice["message"], list[Any](), list[Json]()
        for call in objects_in(message, "tool_calls"):
            tool, arguments = _written(call)
            if await self._judge.admits(call.get("id"), tool, arguments):
                kept.append(call)
            else:
                blocked.append(tool)
        if message.get("function_call"):
            tool, arguments = _written({"function": message["function_call"]})
            if not await self._judge.admits("", tool, arguments):
                blocked.append(tool)
                del message["function_call"]
        if not blocked:
            return {}
        message["tool_calls"] = kept
        if not kept:
            del message["tool_calls"]
            if not message.get("function_call") and choice.get("finish_reason") in _CALL_KEYS:
                choice["finish_reason"] = "stop"
        # A client that asked for JSON parses the content.
        wants_json = dig(self._request, "response_format", "type") not in (None, "text")
        key = "refusal" if wants_json else "content"
        return {key: "\n\n".join([""] * bool(message.get(key)) + [*map(notice_for, blocked)])}

    def _refuse_unknown_parts(self, message: Json) -> None:
        rest = {k: v for k, v in message.items() if v and k not in _CALL_KEYS}
        if any(isinstance(value, dict | list) for value in rest.values()):
            self._judge.check_known(rest | {"role": "assistant"})


def _refuse_calls_in(value: Any) -> None:
    if any(dig(value, key) for key in _CALL_KEYS):
        raise InputError(MISPLACED_CALL)


def _written(call: Json) -> tuple[Any, Any]:
    """The tool and the arguments of a call that can be read in only one way."""
    kind = call.get("type") or "function"
    if [key for key in ("function", "custom") if call.get(key)] != [kind]:
        raise InputError("it holds a call of an unknown kind.")
    part, key = object_in(call, kind), "input" if kind == "custom" else "arguments"
    if not part.get(key) and any(part.get(other) for other in part.keys() - {"name", key}):
        raise InputError("it holds a call whose arguments are under an unknown key.")
    return part.get("name"), part.get(key)
