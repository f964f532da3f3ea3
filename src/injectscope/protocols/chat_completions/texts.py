"""The texts of a chat completion. Reasoning is among them, since chat programs draw it too."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.loose_json import as_object, as_objects
from injectscope.protocols.replies import Json
from injectscope.protocols.texts import ReplyTexts, TextFilter

_NAMES = ("reasoning_content", "reasoning", "content", "refusal")


class CompletionTexts(ReplyTexts):
    def __init__(self, texts: TextFilter) -> None:
        super().__init__(texts)
        self._head: Json = {}

    def body(self, reply: Json) -> None:
        for choice in as_objects(reply.get("choices")):
            message = as_object(choice.get("message"))
            self._rewrite([message], *_NAMES)
            self._rewrite(as_objects(message.get("content")), "text", "refusal")

    def event(self, event: Json) -> Iterator[Json]:
        self._head |= {k: event[k] for k in ("id", "object", "created", "model") if k in event}
        self.body(event)  # Some servers repeat the whole message.
        for choice in as_objects(event.get("choices")):
            index, delta = choice.get("index", 0), as_object(choice.get("delta"))
            for name in _NAMES:
                self._rewrite([delta], name, key=(index, name))
            parts = as_objects(delta.get("content"))
            self._rewrite(parts, "text", key=(index, "content"))
            for name, rest in self._rests(index).items() if choice.get("finish_reason") else ():
                if parts and name == "content":
                    delta[name].append({"type": "text", "text": rest})
                else:
                    choice["delta"] = delta = delta | {name: (delta.get(name) or "") + rest}
        yield event

    def finish(self) -> Iterator[Json]:
        for index in {index for index, _ in self._texts.open_keys}:
            if delta := self._rests(index):
                choice = {"index": index, "delta": delta, "finish_reason": None}
                yield self._head | {"choices": [choice]}

    def _rests(self, index: int) -> Json:
        return {name: rest for name in _NAMES if (rest := self._texts.close((index, name)))}
