"""The texts of a chat completion, with the reasoning and citations that servers add to it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.protocols.replies import Json
from injectscope.protocols.texts import ReplyTexts, TextFilter, TextFilters, rewrite

_TEXTS = ("content", "refusal", "text", "audio", "transcript")
_THOUGHTS = (
    *("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"),
    *("provider_specific_fields", "thinking", "summary"),
)
_CITATIONS = ("annotations", "citations", "citation", "search_results")


class _Step(NamedTuple):
    """One key on the way from a delta to a text, with what tells its holder from the others."""

    name: str
    beside: tuple[tuple[str, Any], ...]
    is_in_a_list: bool


_Way = tuple[_Step, ...]
_CONTENT = (_Step("content", (), False),)


class CompletionTexts(ReplyTexts):
    def __init__(self, reply: TextFilters) -> None:
        super().__init__(reply)
        self._head: Json = {}

    def body(self, reply: Json) -> None:
        self._cite(reply, "", *_CITATIONS)
        for choice in as_objects(reply.get("choices")):
            if not (message := as_object(choice.get("message"))):
                continue
            self._texts.start_anew()
            self._whole_parts(message, as_text(message.get("content")))
            for holder, way in _texts_in(message):
                texts, name = self._filter_of(way), way[-1].name
                safe = texts.whole if way[-1].is_in_a_list else texts.structured
                holder[name] = safe(holder[name])

    def _whole_parts(self, message: Json, written: str) -> None:
        """A streamed call has been put together by now."""
        for holder in (message, as_object(message.get("provider_specific_fields"))):
            self._cite(holder, written, *_CITATIONS)
        calls = as_objects(message.get("tool_calls"))
        parts = [call.get(kind) for call in calls for kind in ("function", "custom")]
        for part in as_objects([*parts, message.get("function_call")]):
            if self._reply.is_answer(part.get("name")):
                rewrite(self._reply.arguments, [part], "arguments", "input")

    def _filter_of(self, way: _Way) -> TextFilter:
        return self._asides if any(step.name in _THOUGHTS for step in way) else self._texts

    def event(self, event: Json) -> Iterator[Json]:
        self._head |= {k: event[k] for k in ("id", "object", "created", "model") if k in event}
        self.body(event)  # Some servers repeat the whole message.
        for choice in as_objects(event.get("choices")):
            index, delta = choice.get("index", 0), as_object(choice.get("delta"))
            pieces = [(h, way[-1].name, _same_text(way)) for h, way in _texts_in(delta)]
            if any(delta.values()):  # A thought ends where anything else begins.
                going_on = [(index, way) for _, _, way in pieces]
                yield from self._rests(self._asides, index, going_on)
            for holder, name, way in pieces:
                rewrite(self._filter_of(way), [holder], name, key=(index, way))
            self._whole_parts(delta, self._texts.written((index, _CONTENT)))
            if choice.get("finish_reason"):
                for holder, name, way in reversed(pieces):
                    holder[name] += self._filter_of(way).close((index, way))
                yield from self._rests(self._asides, index)
                yield from self._rests(self._texts, index)
                self._texts.start_anew()
        yield event

    def finish(self) -> Iterator[Json]:
        for texts in (self._asides, self._texts):
            for index in {index for index, _ in texts.open_keys}:
                yield from self._rests(texts, index)

    def _rests(self, texts: TextFilter, index: int, but: Any = ()) -> Iterator[Json]:
        for key in texts.open_keys:
            if key[0] == index and key not in but and (rest := texts.close(key)):
                choice = {"index": index, "delta": _delta_of(key[1], rest), "finish_reason": None}
                yield self._head | {"choices": [choice]}


def _texts_in(
    holder: Json, way: _Way = (), is_in_a_list: bool = False
) -> Iterator[tuple[Json, _Way]]:
    telling = ((name, holder.get(name)) for name in ("type", "index"))
    beside = tuple((name, each) for name, each in telling if way and isinstance(each, str | int))
    for name in filter(holder.get, (*_THOUGHTS, *_TEXTS)):
        here, value = (*way, _Step(name, beside, is_in_a_list)), holder[name]
        if isinstance(value, str):
            yield holder, here
        for inner in as_objects(value if isinstance(value, list) else [value]):
            yield from _texts_in(inner, here, isinstance(value, list))


def _same_text(way: _Way) -> _Way:
    """Mistral's answer begins as a part, and goes on as plain content."""
    return _CONTENT if [step.name for step in way] == ["content", "text"] else way


def _delta_of(way: _Way, text: str) -> Any:
    value: Any = text
    for step in reversed(way):
        value = dict(step.beside) | {step.name: value}
        value = [value] if step.is_in_a_list else value
    return value
