"""A stream of Chat Completions: chunks, each with a piece of some choice's message."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from injectscope.proxy.bodies import ServerEvent, json_object
from injectscope.proxy.protocols.base import (
    Json,
    StreamedReply,
    index_in,
    object_in,
    objects_in,
    text_in,
)

DONE = "[DONE]"


@dataclass
class _StreamedCall:
    fields: Json = field(default_factory=dict)
    """Its id and type, and whatever else must come back with it, such as a thought signature."""
    kind: str = "function"
    name: str = ""
    pieces: list[str] = field(default_factory=list)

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
        """Some servers give every call the same index, or none, so a new id is a new call."""
        index = 0 if piece.get("index") is None else index_in(piece, "index")
        call, id = self.by_index.get(index), piece.get("id")
        is_named = any(isinstance(part, dict) and part.get("name") for part in piece.values())
        if call is None or (id and is_named and call.fields.get("id", id) != id):
            call = self.by_index[index] = _StreamedCall()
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
