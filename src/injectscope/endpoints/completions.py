"""A model's reply, whichever protocol it came in."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from pydantic import Field, JsonValue

from injectscope.core.loose_json import as_object, as_text
from injectscope.core.records import Failed, Record
from injectscope.endpoints.stop_reasons import OUT_OF_TOKENS

Messages = Sequence[Mapping[str, Any]]
"""In the form of Chat Completions, as are tools."""
AS_RECEIVED = "as_received"
"""In an assistant's message: its parts in another protocol, which go back with their reasoning."""


class FunctionCall(Record):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""
    received: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    @classmethod
    def of(cls, id: Any, name: Any, arguments: Any, received: Mapping[str, Any] = {}) -> Self:
        written = (
            arguments if arguments and isinstance(arguments, str) else json.dumps(arguments or {})
        )
        return cls(id=as_text(id), name=as_text(name), arguments=written, received=dict(received))

    def as_json(self) -> dict[str, Any]:
        """With whatever else the provider put in it, such as Gemini's thought signature."""
        function = {"name": self.name, "arguments": self.arguments}
        function = _filled(as_object(self.received.get("function"))) | function
        return _filled(self.received) | {"id": self.id, "type": "function", "function": function}


class TokenUsage(Record):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(Record):
    """A reply that the model finished or was cut off in. Its text may be empty."""

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    stop_reason: str = ""
    tool_calls: tuple[FunctionCall, ...] = ()
    model: str = ""
    """The name that the provider returned."""
    usage: TokenUsage = TokenUsage()
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """As really sent."""
    received: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """The message as it came."""

    @property
    def is_cut_off(self) -> bool:
        return self.stop_reason.strip().lower() in OUT_OF_TOKENS

    def as_message(self) -> dict[str, Any]:
        """The assistant turn for the next request. Providers require their reasoning back."""
        calls = [call.as_json() for call in self.tool_calls]
        content = self.received.get("content") or (None if calls else "")
        turn = _filled(self.received) | {"role": "assistant", "content": content}
        return turn | ({"tool_calls": calls} if calls else {})


class ModelApi(NamedTuple):
    route: str
    body: Callable[..., dict[str, Any]]
    """From the model, the messages, the parameters and the tools."""
    read: Callable[..., Completion | Failed]
    """From the reply's JSON, and the `body` that was sent."""
    key_header: str = "Authorization"
    headers: tuple[tuple[str, str], ...] = ()


def _filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Some servers refuse the empty fields that they sent themselves."""
    return {name: value for name, value in fields.items() if value not in (None, [])}
