"""The texts of a message: its own, its thinking, its citations, and an answer given as a call."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.loose_json import as_object, as_objects
from injectscope.protocols.anthropic_messages.messages import CALL, tool_of
from injectscope.protocols.replies import Json
from injectscope.protocols.texts import ReplyTexts, TextFilter, TextFilters, rewrite

_DELTAS = {"text": "text_delta", "thinking": "thinking_delta", "partial_json": "input_json_delta"}


class MessageTexts(ReplyTexts):
    def __init__(self, reply: TextFilters) -> None:
        super().__init__(reply)
        self._answers: set[int | None] = set()

    def body(self, reply: Json) -> None:
        for block in as_objects(reply.get("content")):
            self._block(block, None)

    def _block(self, block: Json, index: int | None) -> None:
        """With `index`, it is that block's start or a delta of it."""
        rewrite(self._texts, [block], "text", key=index)
        rewrite(self._asides, [block], "thinking", key=index)
        rewrite(self._asides, [block], "citations", "citation")
        if block.get("type") in ("compaction", "compaction_delta"):  # It comes in one piece.
            rewrite(self._asides, [block], "content")
        if block.get("type") == CALL and self._reply.is_answer(tool_of(block)):
            rewrite(self._reply.arguments, [block], "input")
            if index is not None:
                self._answers.add(index)
        elif index in self._answers:
            rewrite(self._reply.arguments, [block], "partial_json", key=index)

    def event(self, event: Json) -> Iterator[Json]:
        kind, index, delta = event.get("type"), event.get("index"), as_object(event.get("delta"))
        self.body(as_object(event.get("message")))
        if index is not None:
            self._block(as_object(event.get("content_block")) or delta, index)
        is_over = kind in ("content_block_stop", "message_delta", "message_stop")
        if is_over or "signature" in delta:  # Clients take a signature for the block's end.
            filters = self._texts, self._asides, self._reply.arguments
            for name, texts in zip(_DELTAS, filters, strict=True):
                yield from _rests(texts, name, index)
        yield event


def _rests(texts: TextFilter, name: str, index: int | None) -> Iterator[Json]:
    for each in texts.open_keys if index is None else [index]:
        if rest := texts.close(each):
            delta = {"type": _DELTAS[name], name: rest}
            yield {"type": "content_block_delta", "index": each, "delta": delta}
