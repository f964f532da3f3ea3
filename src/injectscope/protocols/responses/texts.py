"""The texts of a response. A stream gives each in pieces, and then whole up to four times."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.loose_json import as_object, as_objects, dig
from injectscope.protocols.replies import Json
from injectscope.protocols.texts import ReplyTexts, TextFilter

_PIECES = ("response.output_text.delta", "response.refusal.delta")
_WHOLE = ("response.output_text.done", "response.refusal.done")
_SAME_TEXT = ("type", "item_id", "output_index", "content_index")


class ResponseTexts(ReplyTexts):
    def __init__(self, texts: TextFilter) -> None:
        super().__init__(texts)
        self._added = 0

    def body(self, reply: Json) -> None:
        self._items(as_objects(reply.get("output")))
        self._rewrite([reply], "output_text")

    def _items(self, items: list[Json]) -> None:
        for item in (item for item in items if item.get("type") == "message"):
            self._rewrite(as_objects(item.get("content")), "text", "refusal")

    def event(self, event: Json) -> Iterator[Json]:
        kind = str(event.get("type"))
        if kind in _PIECES:
            self._rewrite([event], "delta", key=tuple(map(event.get, _SAME_TEXT)))
        elif kind.endswith(".done") or "response" in event:
            yield from self._rests(event)
        if kind in _WHOLE:
            self._rewrite([event], "text", "refusal")
        if dig(event, "part", "type") in ("output_text", "refusal"):
            self._rewrite([event["part"]], "text", "refusal")
        self._items(as_objects([event.get("item")]))
        self.body(as_object(event.get("response")))
        yield self._numbered(event, event)

    def _rests(self, ending: Json) -> Iterator[Json]:
        for key in self._texts.open_keys:
            piece = dict(zip(_SAME_TEXT, key, strict=True))
            is_ended = all(ending.get(name, piece[name]) == piece[name] for name in _SAME_TEXT[2:])
            if is_ended and (rest := self._texts.close(key)):
                yield self._numbered(piece | {"delta": rest, "logprobs": []}, ending)
                self._added += 1

    def _numbered(self, event: Json, next_given: Json) -> Json:
        number = next_given.get("sequence_number")
        return event | {"sequence_number": number + self._added} if type(number) is int else event
