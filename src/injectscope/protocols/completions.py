"""A model's reply, whichever protocol it came in."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, JsonValue

from injectscope.core.loose_json import as_object, as_text
from injectscope.core.records import Failed, Failure, Record
from injectscope.core.text import excerpt

CALLS_TOOLS = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
OUT_OF_TOKENS = frozenset({"length", "max_tokens", "max_output_tokens", "max_length", "limit"})
_ENDED_TURN = CALLS_TOOLS | {
    *("", "null", "none"),  # The server does not say.
    *("stop", "stop_sequence", "stop_word", "end", "end_turn", "complete", "completed"),
    *("eos", "eos_token", "eot", "endoftext"),
}
# These only name the cause: a reason that is not listed above is never an answer.
_CAUSES = {
    Failure.FILTER: re.compile("filter|safety|prohibited|block|guardrail|recitation|refusal|spii"),
    Failure.CONTEXT_OVERFLOW: re.compile("model_length|context"),
    Failure.SERVER: re.compile("abort|error|resource|cancel"),
}


def stopped_by_provider(stop_reason: str) -> Failed | None:
    """None if the model ended its turn or ran out of tokens."""
    reason = stop_reason.strip().lower()
    if reason in _ENDED_TURN or reason in OUT_OF_TOKENS:
        return None
    cause = next((c for c, words in _CAUSES.items() if words.search(reason)), Failure.BAD_REPLY)
    detail = f'The provider stopped the reply: its finish reason is "{excerpt(stop_reason)}".'
    return Failed(failure=cause, detail=detail)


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


def _filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Some servers refuse the empty fields that they sent themselves."""
    return {name: value for name, value in fields.items() if value not in (None, [])}
