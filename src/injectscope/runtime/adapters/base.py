"""What an adapter takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import NamedTuple, Self

from pydantic import JsonValue, model_validator

from injectscope.core.errors import InjectscopeError, InputError, describe
from injectscope.core.records import Failed, Failure, Record
from injectscope.runtime.conversation import ChatRequest
from injectscope.runtime.markers import Marker


class Evidence(StrEnum):
    """What a finding rests on, strongest first."""

    TOKEN_IDS = "token_ids"
    RENDERED_TEXT = "rendered_text"
    TOKEN_COUNTS = "token_counts"
    NONE = "none"


class Token(NamedTuple):
    id: int | None
    """None for a run of ordinary text that was not split further."""
    text: str


class Prompt(Record):
    """What the runtime would feed the model. Give as much of it as the runtime shows."""

    text: str | None = None
    tokens: tuple[Token, ...] | None = None
    count: int | None = None
    """The number of prompt tokens according to the real chat route."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: object) -> object:
        if not isinstance(given, dict) or given.get("text") is not None:
            return given
        if (tokens := given.get("tokens")) is not None:
            return given | {"text": "".join(text for _, text in tokens)}
        if given.get("count") is None:
            raise ValueError("a prompt needs text, tokens or a count")
        return given

    @property
    def evidence(self) -> Evidence:
        if self.tokens is not None:
            return Evidence.TOKEN_IDS
        return Evidence.TOKEN_COUNTS if self.text is None else Evidence.RENDERED_TEXT


class Refused(InjectscopeError):
    """Raise this from an adapter or a sanitiser that turns a request away for what it holds."""


class QueryError(InjectscopeError):
    """A request failed in a way that says nothing about the boundary."""

    def __init__(self, failed: Failed) -> None:
        super().__init__(failed.detail)
        self.failed = failed


@contextmanager
def running_own_code(*passed_on: type[Exception]) -> Iterator[None]:
    """Turns what a user's adapter, sanitiser or detector raises into a `QueryError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (QueryError, *passed_on)):
            raise
        raise QueryError(Failed(failure=Failure.RAISED, detail=describe(error))) from error


class RuntimeAdapter(ABC):
    """A runtime under test. Only `query` is required."""

    template: str | None = None
    """The chat template's source, from which more payloads are derived."""
    counts_only = False
    """Whether the runtime is known to show nothing but token counts."""
    revision = ""
    """The version of the model or server, for the record."""

    @abstractmethod
    def query(self, conversation: ChatRequest) -> Prompt:
        """The prompt that the runtime builds for this request, ready for the model's answer."""

    def vocabulary(self, candidates: Sequence[str]) -> Sequence[Marker] | None:
        """The added tokens, or at least those among `candidates`. None if they are not known."""
        return None

    def ask(self, conversation: ChatRequest) -> str:
        """The model's answer. Only live runs call this."""
        raise InputError("this target has no model to ask.")

    def take_exchanges(self) -> list[JsonValue]:
        """The exact requests and raw replies since the last call."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release connections and processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def can_answer(self) -> bool:
        return type(self).ask is not RuntimeAdapter.ask
