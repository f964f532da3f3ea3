"""The texts of a response. A stream gives each in pieces, and then whole up to four times."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.protocols.replies import Json
from injectscope.protocols.responses.messages import WRITTEN, tool_of
from injectscope.protocols.texts import ReplyTexts, TextFilter, TextFilters, rewrite

_TEXTS = ("output_text", "refusal", "audio.transcript")
_THOUGHTS = ("reasoning_summary_text", "reasoning_text", "summary_text", "reasoning")
_ARGUMENTS = ("function_call_arguments", "custom_tool_call_input")
_PLACE = ("output_index", "content_index", "summary_index")
_SAME_TEXT = ("type", "item_id", *_PLACE)


class ResponseTexts(ReplyTexts):
    def __init__(self, reply: TextFilters) -> None:
        super().__init__(reply)
        self._added = 0
        self._answers: list[object] = []
        """Their places in the output."""

    def body(self, reply: Json) -> None:
        for item in as_objects(reply.get("output")):
            self.item(item)
        if "output_text" in reply:
            reply["output_text"] = self._texts.structured(reply["output_text"])

    def item(self, item: Json) -> None:
        if item.get("type") == "message":
            for part in as_objects(item.get("content")):
                self._cite(part, as_text(part.get("text")), "annotations")
                rewrite(self._texts, [part], "text", "refusal")
        elif item.get("type") == "reasoning":
            parts = [*as_objects(item.get("summary")), *as_objects(item.get("content"))]
            rewrite(self._asides, parts, "text")
            rewrite(self._asides, [item], "provider_data")  # The Agents SDK keeps a copy there.
        elif self._is_answer(item):
            rewrite(self._reply.arguments, [item], WRITTEN[item["type"]])

    def _is_answer(self, item: Json) -> bool:
        return as_text(item.get("type")) in WRITTEN and self._reply.is_answer(tool_of(item))

    def event(self, event: Json) -> Iterator[Json]:
        kind = str(event.get("type"))
        subject, _, step = kind.removeprefix("response.").rpartition(".")
        if step == "done" or "response" in event:
            yield from self._rests(event)
        if texts := self._filter_of(subject, event):
            rewrite(texts, [event], "delta", key=_key_of(event))
            rewrite(texts, [event], "text", "refusal", "arguments", "input")
        piece = event | {"type": "response.output_text.delta"}
        self._cite(event, self._texts.written(_key_of(piece)), "annotation")
        part, item = as_object(event.get("part")), as_object(event.get("item"))
        is_a_thought = part.get("type") in _THOUGHTS
        self.item({"type": "reasoning" if is_a_thought else "message", "content": [part]})
        self._answers += [event.get("output_index")] * self._is_answer(item)
        self.item(item)
        self.body(as_object(event.get("response")))
        yield self._numbered(event, event)

    def _filter_of(self, subject: str, event: Json) -> TextFilter | None:
        if subject in _ARGUMENTS and event.get("output_index") in self._answers:
            return self._reply.arguments
        return self._texts if subject in _TEXTS else self._asides if subject in _THOUGHTS else None

    def _rests(self, ending: Json) -> Iterator[Json]:
        for texts in (self._asides, self._texts, self._reply.arguments):
            for key in texts.open_keys:
                piece = {
                    n: each for n, each in zip(_SAME_TEXT, key, strict=True) if each is not None
                }
                is_ended = all(ending[n] == piece.get(n) for n in ending.keys() & _PLACE)
                if is_ended and (rest := texts.close(key)):
                    yield self._numbered(piece | {"delta": rest, "logprobs": []}, ending)
                    self._added += 1

    def _numbered(self, event: Json, next_given: Json) -> Json:
        number = next_given.get("sequence_number")
        return event | {"sequence_number": number + self._added} if type(number) is int else event


def _key_of(event: Json) -> tuple[object, ...]:
    return tuple(map(event.get, _SAME_TEXT))
