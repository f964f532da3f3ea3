"""Chat Completions' replies. A streamed call is known to be whole only when the reply ends."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt
from injectscope.protocols.builder import decoded, text_input
from injectscope.protocols.chat_completions.messages import CALL_KEYS, add_message
from injectscope.protocols.completions import (
    CALLS_TOOLS,
    Completion,
    FunctionCall,
    TokenUsage,
    stopped_by_provider,
)
from injectscope.protocols.replies import (
    DONE,
    ENDED_EARLY,
    MISPLACED_CALL,
    CallJudge,
    Json,
    ReplyFilter,
    ServerEvent,
    StreamedReply,
    index_in,
    json_object,
    object_in,
    objects_in,
    text_in,
)

_SIGNATURE_KEYS = ("extra_content", "provider_specific_fields")
"""Gemini signs only the first call of a step, and refuses a step that opens unsigned."""


def read_completion(data: Any, body: Mapping[str, Any]) -> Completion | Failed:
    reply = as_object(data)
    choice = _first_choice(reply)
    stop_reason = as_text(choice.get("finish_reason"))
    if stopped := stopped_by_provider(stop_reason):
        return stopped
    message = choice.get("message")
    if not isinstance(message, dict) or isinstance(message.get("content"), dict | int | float):
        shown = excerpt(json.dumps(data), 200)
        return Failed(failure=Failure.BAD_REPLY, detail=f"The reply holds no chat message: {shown}")
    calls = tuple(map(_tool_call, as_objects(message.get("tool_calls"))))
    if stop_reason.lower() in CALLS_TOOLS and not calls:
        detail = f'The finish reason is "{stop_reason}", but the reply holds no tool call.'
        return Failed(failure=Failure.BAD_REPLY, detail=detail)
    content, usage = message.get("content"), as_object(reply.get("usage"))
    counts = {name: n for name in TokenUsage.model_fields if type(n := usage.get(name)) is int}
    return Completion(
        text=as_text(content) or _parts(content, "text"),
        reasoning=as_text(message.get("reasoning_content"))
        or as_text(message.get("reasoning"))
        or _parts(content, "thinking"),
        refusal=as_text(message.get("refusal")) or _parts(content, "refusal"),
        stop_reason=stop_reason,
        tool_calls=calls,
        received=message,
        model=as_text(reply.get("model")),
        usage=TokenUsage(**counts),
        parameters={k: v for k, v in body.items() if k not in ("model", "messages", "tools")},
    )


def _first_choice(reply: Any) -> Json:
    return next(iter(as_objects(dig(reply, "choices"))), {})


def failed_choice(reply: Any) -> Json | None:
    """Gateways put an error into the choice, once the reply has begun."""
    choice = _first_choice(reply)
    return choice if choice.get("error") or choice.get("finish_reason") == "error" else None


def _tool_call(call: Mapping[str, Any]) -> FunctionCall:
    function = as_object(call.get("function"))
    return FunctionCall.of(call.get("id"), function.get("name"), function.get("arguments"), call)


def _parts(content: Any, kind: str) -> str:
    """The text of a content list's parts of one kind. Mistral nests text inside its thinking."""
    values = (part.get(kind) for part in as_objects(content) if part.get("type") == kind)
    return "".join(as_text(value) or _parts(value, "text") for value in values)


def alternatives(reply: Json) -> list[Json]:
    return [reply | {"choices": [choice]} for choice in objects_in(reply, "choices")] or [reply]


@dataclass
class _StreamedCall:
    fields: Json = field(default_factory=dict)
    """Its id and type, and whatever else must come back with it, such as a thought signature."""
    kind: str = "function"
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    is_named_again: bool = False
    """Its name came once more after its arguments: as a repeat, or to open another call."""

    def gives_way_to(self, piece: Json) -> bool:
        """Some servers give every call the same index or none, and some an empty id too."""
        part = as_object(piece.get("function") or piece.get("custom"))
        name, id = part.get("name"), piece.get("id")
        if id:
            return bool(name) and self.fields.get("id", id) != id
        if self.fields.get("id") or not self.name:
            return False
        if name and name != self.name:
            return "type" in piece or self._has_whole_arguments()
        if not ((name or self.is_named_again) and self._has_whole_arguments()):
            return False
        self.is_named_again = True
        return bool(str(part.get("arguments") or "").strip())

    def _has_whole_arguments(self) -> bool:
        last = next((piece.rstrip() for piece in reversed(self.pieces) if piece.strip()), "")
        return last.endswith("}") and isinstance(decoded("".join(self.pieces)), dict)

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if key in ("function", "custom") and value:
                self.kind = key
                self._add_part(object_in(delta, key))
            elif key != "index" and value:
                self.fields[key] = value

    def _add_part(self, part: Json) -> None:
        if (name := text_in(part, "name")) != self.name:  # Some servers repeat it in each chunk.
            self.name += name
        piece = part.get(self._arguments_key)
        self.pieces.append(piece if isinstance(piece, str) else json.dumps(piece) if piece else "")

    @property
    def _arguments_key(self) -> str:
        return "input" if self.kind == "custom" else "arguments"

    def whole(self) -> Json:
        part = {"name": self.name, self._arguments_key: "".join(self.pieces)}
        return {"type": self.kind, **self.fields, self.kind: part}


@dataclass
class _Choice:
    texts: list[str] = field(default_factory=list)
    calls: list[_StreamedCall] = field(default_factory=list)
    by_index: dict[int, _StreamedCall] = field(default_factory=dict)
    legacy_call: _StreamedCall | None = None
    finish_reason: str | None = None

    def add(self, delta: Json) -> None:
        for key in ("content", "refusal"):
            parts = delta.get(key)
            is_list = isinstance(parts, list)  # Mistral's, with thoughts among them.
            texts = [text_in(p, "text") for p in objects_in(delta, key)] if is_list else None
            self.texts += [text_in(delta, key)] if texts is None else texts
        for piece in objects_in(delta, "tool_calls"):
            self._call_of(piece).add(piece)
        if delta.get("function_call"):
            self.legacy_call = self.legacy_call or _StreamedCall()
            self.legacy_call.add({"function": delta["function_call"]})

    def _call_of(self, piece: Json) -> _StreamedCall:
        index = 0 if piece.get("index") is None else index_in(piece, "index")
        call = self.by_index.get(index)
        if call is None or call.gives_way_to(piece):
            parts = (as_object(piece.get(kind)) for kind in ("function", "custom"))
            name = call.name if call and not any(part.get("name") for part in parts) else ""
            call = self.by_index[index] = _StreamedCall(name=name)
            self.calls.append(call)
        return call

    def message(self) -> Json:
        message: Json = {"role": "assistant", "content": "".join(self.texts) or None}
        if self.calls:
            message["tool_calls"] = [call.whole() for call in self.calls]
        if self.legacy_call:
            message["function_call"] = self.legacy_call.whole()["function"]
        return message


class StreamedCompletion(StreamedReply):
    def __init__(self) -> None:
        self.head: Json = {}
        """The keys that every chunk repeats."""
        self._choices: dict[int, _Choice] = {}

    def add(self, event: ServerEvent) -> None:
        if event.data.startswith(DONE):
            self.ended = True
        else:
            self.add_chunk(json_object(event.data))

    def add_chunk(self, chunk: Json) -> None:
        if chunk.get("error"):
            self.ended = self.failed = True
        self.head |= {k: chunk[k] for k in ("id", "object", "created", "model") if chunk.get(k)}
        for given in objects_in(chunk, "choices"):
            choice = self._choices.setdefault(index_in(given, "index", 0), _Choice())
            if given.get("delta"):
                choice.add(object_in(given, "delta"))
            choice.finish_reason = text_in(given, "finish_reason") or choice.finish_reason

    @property
    def is_whole(self) -> bool:
        """Not every server sends the last event."""
        reasons = [choice.finish_reason for choice in self._choices.values()]
        return not self.failed and bool(reasons) and (self.ended or all(reasons))

    def body(self) -> Json:
        choices = [
            {"index": index, "message": choice.message(), "finish_reason": choice.finish_reason}
            for index, choice in sorted(self._choices.items())
        ]
        return {**self.head, "object": "chat.completion", "choices": choices}


class CompletionFilter(ReplyFilter):
    """The calls of all choices count together, since an agent may run them all."""

    _add = staticmethod(add_message)

    def __init__(self, judge: CallJudge, request: Json) -> None:
        super().__init__(judge, request)
        self._streamed = StreamedCompletion()
        self._calling: set[int] = set()
        """The choices that have calls."""
        self._last_chunks: list[Json] = []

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
            for each in await self.finish():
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
        if any([delta.pop(key, None) for key in CALL_KEYS]):  # noqa: C419 (it must pop both)
            self._calling.add(choice.get("index", 0))
        if choice.get("index", 0) not in self._calling:
            return True
        choice["finish_reason"] = None
        return any(delta.values())

    async def finish(self) -> list[ServerEvent]:
        if self.ended:
            return []
        if not self._streamed.is_whole:
            raise InputError(ENDED_EARLY)
        self.ended, events = True, []
        for choice in self._streamed.body()["choices"]:
            if choice["index"] in self._calling:
                notice, message = await self._drop_blocked(choice), choice["message"]
                calls = {key: message[key] for key in CALL_KEYS if key in message}
                for index, call in enumerate(calls.get("tool_calls", ())):
                    call["index"] = index
                for delta in filter(None, (notice, calls)):
                    events.append(self._chunk(choice["index"], delta, None))
                reason = choice["finish_reason"] or ("tool_calls" if calls else "stop")
                events.append(self._chunk(choice["index"], {}, reason))
        return events + [ServerEvent.of(chunk, named=False) for chunk in self._last_chunks]

    def _chunk(self, index: int, delta: Json, finish_reason: str | None) -> ServerEvent:
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return ServerEvent.of(self._streamed.head | {"choices": [choice]}, named=False)

    async def _drop_blocked(self, choice: Json) -> Json:
        """The text to add to the choice's message, under its key."""
        message, blocked, kept = choice["message"], list[str](), list[Json]()
        for call in objects_in(message, "tool_calls"):
            tool, arguments = _written(call)
            if not call.get("id"):  # Its result could not be told from the others'.
                call["id"], self.is_changed = f"call_{secrets.token_hex(12)}", True
            if await self._admits(call["id"], tool, arguments):
                kept.append(call)
            else:
                blocked.append(self._notice_for(tool))
        if message.get("function_call"):
            tool, arguments = _written({"function": message["function_call"]})
            if not await self._admits("", tool, arguments):
                blocked.append(self._notice_for(tool))
                del message["function_call"]
        if not blocked:
            return {}
        if kept:
            first = message["tool_calls"][0]
            kept[0] |= {k: first[k] for k in _SIGNATURE_KEYS if k in first and not kept[0].get(k)}
        message["tool_calls"] = kept
        if not kept:
            del message["tool_calls"]
            if not message.get("function_call") and choice.get("finish_reason") in CALL_KEYS:
                choice["finish_reason"] = "stop"
        # A client that asked for JSON parses the content.
        wants_json = dig(self._request, "response_format", "type") not in (None, "text")
        key = "refusal" if wants_json else "content"
        return {key: "\n\n".join([""] * bool(message.get(key)) + blocked)}

    def _refuse_unknown_parts(self, message: Json) -> None:
        rest = {k: v for k, v in message.items() if v and k not in CALL_KEYS}
        if any(isinstance(value, dict | list) for value in rest.values()):
            self._check_known(rest | {"role": "assistant"})


def _refuse_calls_in(value: Any) -> None:
    if any(dig(value, key) for key in CALL_KEYS):
        raise InputError(MISPLACED_CALL)


def _written(call: Json) -> tuple[Any, Any]:
    """The tool and the arguments of a call that can be read in only one way."""
    kind = call.get("type") or "function"
    if [key for key in ("function", "custom") if call.get(key)] != [kind]:
        raise InputError("it holds a call of an unknown kind.")
    part, key = object_in(call, kind), "input" if kind == "custom" else "arguments"
    if not part.get(key) and any(part.get(other) for other in part.keys() - {"name", key}):
        raise InputError("it holds a call whose arguments are under an unknown key.")
    return part.get("name"), text_input(part.get(key)) if kind == "custom" else part.get(key)
