"""A stream of Anthropic's Messages: numbered blocks, each with a start, deltas and a stop."""

from __future__ import annotations

from collections import defaultdict

from injectscope.core.errors import InputError
from injectscope.proxy.bodies import ServerEvent, json_object
from injectscope.proxy.protocols.base import (
    Json,
    StreamedReply,
    index_in,
    object_in,
    objects_in,
    text_in,
)

_GROWING = ("text", "thinking", "partial_json", "content")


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
