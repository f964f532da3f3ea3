"""Guarding Responses. A message takes the place of each blocked call."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import AsyncIterator, Callable, Iterator

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_objects, as_text, dig
from injectscope.enforcement.screening import ReturnedText, outputs_in_items
from injectscope.gate.history import REFUSAL
from injectscope.protocols.responses.messages import is_hosted_call
from injectscope.proxy.bodies import ServerEvent
from injectscope.proxy.guarding.reply_filter import (
    HeldCall,
    OrderedEvents,
    ReplyFilter,
    typed_event,
)
from injectscope.proxy.guarding.reply_judge import MISPLACED_CALL, ReplyJudge, notice_for
from injectscope.proxy.protocols.base import Json, index_in, object_in, objects_in
from injectscope.proxy.protocols.chat_completions import DONE
from injectscope.proxy.protocols.responses import LAST_EVENTS
from injectscope.traces.parse import to_conversation

_NOTICE_ID = "msg_injectscope"
_APPROVAL = "mcp_approval_request"
"""The provider makes that call if the agent agrees, so it is judged as the call."""
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_MESSAGE_KEYS = frozenset(("type", "id", "status", "role", "content", "phase"))
_WRITTEN = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
Remember = Callable[[str, list[Json], list[Json]], None]
"""Takes a response's id, its items as the upstream holds them, and the outputs that it awaits."""


class ResponseFilter(ReplyFilter):
    history_keys = ("input", "instructions", "previous_response_id", "conversation")
    output_key = "output"
    remember: Remember | None = None

    def __init__(self, judge: ReplyJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._events, self._numbers = OrderedEvents(), itertools.count()
        self._settled: list[tuple[Json, Json]] = []
        """Each whole item as it came, and as the agent gets it."""
        self._has_text = False

    @staticmethod
    def outputs(request: Json) -> list[tuple[Json, ReturnedText]]:
        items = as_objects(request.get("input"))
        return [(items[n], text) for n, text in outputs_in_items(items).items()]

    @staticmethod
    def tidy_notices(request: Json) -> bool:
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
            elif not _is_call(item):
                lost_reasoning = False
            is_untied = lost_reasoning and item.get("type") in _WRITTEN
            kept.append(
                {k: v for k, v in item.items() if k != "id"}
                if is_untied or _is_notice(item)
                else item
            )
        request["input"] = kept
        return True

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
                same[1] if same and _is_call(item) else item if same else await self._filtered(item)
            )
        if self.remember:
            owed = [_refusal(came) for came, given in self._settled if given is not came]
            self.remember(as_text(reply.get("id")), [came for came, _ in self._settled], owed)

    async def _filtered(self, item: Json) -> Json:
        given = item
        if _is_hosted(item):
            self._judge.read_hosted(item)
        elif not _is_call(item):
            self._check_known(item)
        elif not await self._judge.admits(item.get("call_id") or item.get("id"), *_written(item)):
            given = self._notice(_written(item)[0])
        self._has_text |= given.get("type") == "message"
        self._settled.append((item, given))
        return given

    def _check_known(self, item: Json) -> None:
        parts = as_objects(item.get("content"))
        is_plain = item.get("type") == "message" and item.keys() <= _MESSAGE_KEYS
        if not (is_plain and all(part.get("type") == "output_text" for part in parts)):
            self._judge.check_known(item)

    def _notice(self, tool: object) -> Json:
        text = "\n\n" * self._has_text + notice_for(tool)
        part = {"type": "output_text", "text": text, "annotations": []}
        if dig(self._request, "text", "format", "type") not in (None, "text"):
            part = {"type": "refusal", "refusal": text}  # The client parses any text as JSON.
        id = f"{_NOTICE_ID}{secrets.token_hex(12)}"
        return {
            "type": "message",
            "id": id,
            "status": "completed",
            "role": "assistant",
            "content": [part],
        }

    async def feed(self, event: ServerEvent) -> AsyncIterator[ServerEvent]:
        if event.data.startswith(DONE):
            raise InputError("it ended before its last event.")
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
            elif taken["type"] in LAST_EVENTS:
                taken["response"]["output"] = taken["response"].get("output") or []
                await self.filter_body(taken["response"])
                self.ended = True
            yield self._numbered(taken)

    def _take_in(self, event: Json) -> None:
        kind = event["type"]
        if kind in LAST_EVENTS:
            self._close_calls(objects_in(object_in(event, "response"), "output"))
        elif kind in (_ADDED, _DONE) and _is_call(item := object_in(event, "item")):
            held = self._events.hold(index_in(event, "output_index"))
            if held.whole is not None:
                raise InputError("two of its calls have the same index.")
            held.whole = item if kind == _DONE else None
            return
        elif any(
            map(
                _is_call,
                as_objects([event.get("item"), *as_objects(dig(event, "response", "output"))]),
            )
        ):
            raise InputError(MISPLACED_CALL)
        elif kind == _ADDED and not as_text(event["item"].get("type")).endswith("_output"):
            self._check_known(event["item"])
        is_piece = kind.startswith(tuple(prefix for _, prefix in _WRITTEN.values()))
        if not is_piece and event.get("output_index") not in list(self._events.calls):
            self._events.add(event)

    def _close_calls(self, output: list[Json]) -> None:
        """Some servers give a call whole only in the last event."""
        for index, held in self._events.calls.items():
            if held.whole is None:
                if not _is_call(item := dig(output, index) or {}):
                    raise InputError("it ended in the middle of a call.")
                held.whole = item

    def _numbered(self, event: Json) -> ServerEvent:
        return ServerEvent.of(event | {"sequence_number": next(self._numbers)})


def _is_hosted(item: Json) -> bool:
    """Whether it may be the work of a tool that the provider runs."""
    return not _is_call(item) and item.get("type") not in ("message", "reasoning")


def _is_call(item: Json) -> bool:
    """For the agent to run."""
    kind = as_text(item.get("type"))
    return kind == _APPROVAL or (kind.endswith("_call") and not is_hosted_call(item))


def _is_notice(item: Json) -> bool:
    return as_text(item.get("id")).startswith(_NOTICE_ID)


def _is_same(streamed: Json, final: Json) -> bool:
    keys = ("type", "call_id", "name") if _is_call(final) else ("type", "id")
    is_same_call = not _is_call(final) or (
        _is_call(streamed) and _written(streamed) == _written(final)
    )
    return is_same_call and all(streamed.get(key) == final.get(key) for key in keys)


def _written(item: Json) -> tuple[object, object]:
    """A call's tool and arguments. A built-in tool is named as it is in traces, such as `shell`."""
    if item["type"] == _APPROVAL or item["type"] in _WRITTEN:
        return item.get("name"), item.get(
            "input" if item["type"] == "custom_tool_call" else "arguments"
        )
    call = to_conversation([item], format="responses").calls[0].call
    return call.tool, call.arguments


def _refusal(call: Json) -> Json:
    if call["type"] == _APPROVAL:
        return {
            "type": "mcp_approval_response",
            "approval_request_id": call.get("id"),
            "approve": False,
        }
    return {"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": REFUSAL}


def _events_of(item: Json, index: int) -> Iterator[Json]:
    at = {"output_index": index, "item_id": item.get("id")}
    key, prefix = _WRITTEN.get(item["type"], ("", ""))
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
