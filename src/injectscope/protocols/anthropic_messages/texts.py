"""The texts of a message. Thinking is signed, so it cannot be rewritten."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.loose_json import as_object, as_objects
from injectscope.protocols.replies import Json
from injectscope.protocols.texts import ReplyTexts


class MessageTexts(ReplyTexts):
    def body(self, reply: Json) -> None:
        self._rewrite(as_objects(reply.get("content")), "text")

    def event(self, event: Json) -> Iterator[Json]:
        kind, index = event.get("type"), event.get("index")
        self.body(as_object(event.get("message")))
        if index is not None:
            holders = as_objects([event.get("content_block"), event.get("delta")])
            self._rewrite(holders, "text", key=index)
        if kind in ("content_block_stop", "message_delta", "message_stop"):
            for each in self._texts.open_keys if index is None else [index]:
                if rest := self._texts.close(each):
                    delta = {"type": "text_delta", "text": rest}
                    yield {"type": "content_block_delta", "index": each, "delta": delta}
        yield event
