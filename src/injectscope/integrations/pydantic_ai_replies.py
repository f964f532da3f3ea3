"""The filter of replies under pydantic-ai: a response's parts, whole or as a stream's events."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from injectscope.enforcement.replies import GuardedReply, SafeTexts
from injectscope.protocols.texts import restored

_DELTAS: dict[type, Any] = {
    TextPart: TextPartDelta,
    ThinkingPart: ThinkingPartDelta,
    ToolCallPart: ToolCallPartDelta,
}


def filtered_model(request: ModelRequestContext, reply: GuardedReply) -> Model:
    """Only a model can change what `run_stream` reads, or what is sent and not stored."""
    has_asides = any(_as_written(message) is not message for message in request.messages)
    is_needed = has_asides or (reply.rewrites and request.streaming)
    return _FilteredModel(request.model, reply) if is_needed else request.model


def _as_written(message: ModelMessage) -> Any:
    return restored(message) if isinstance(message, ModelResponse) else message


class _FilteredModel(WrapperModel):
    def __init__(self, wrapped: Model, reply: GuardedReply) -> None:
        super().__init__(wrapped)
        self._reply = reply

    async def request(self, messages: list[ModelMessage], *more: Any, **named: Any) -> Any:
        return await self.wrapped.request([*map(_as_written, messages)], *more, **named)

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *more: Any, **named: Any
    ) -> AsyncIterator[StreamedResponse]:
        sent = [*map(_as_written, messages)]
        async with self.wrapped.request_stream(sent, *more, **named) as stream:
            if self._reply.rewrites:
                _filter_in_place(stream, SafeParts(self._reply, stream.model_request_parameters))
            yield stream


def _filter_in_place(stream: StreamedResponse, safe: SafeParts) -> None:
    """A subclass, since the framework also reads and sets a provider's own attributes."""
    base: Any = type(stream)

    @functools.cache
    def events(*_: object) -> AsyncIterator[Any]:
        return safe.events(base.__aiter__(stream))

    def get(_: object) -> ModelResponse:
        response: ModelResponse = base.get(stream)
        return replace(response, parts=[safe.part(part) for part in response.parts])

    stream.__class__ = type(base.__name__, (base,), {"__aiter__": staticmethod(events), "get": get})


class SafeParts:
    def __init__(self, reply: GuardedReply, parameters: ModelRequestParameters) -> None:
        self._reply = reply
        self._outputs = {tool.name for tool in parameters.output_tools}
        self._started: dict[int, Any] = {}

    def _shown(self, part: Any) -> tuple[SafeTexts, str] | None:
        """The filter of a part that a person is shown, and its field."""
        if isinstance(part, ToolCallPart):
            is_answer = part.tool_name in self._outputs or self._reply.is_answer(part.tool_name)
            return (self._reply.arguments, "args") if is_answer else None
        if isinstance(part, ThinkingPart):
            return self._reply.asides, "content"
        return (self._reply.texts, "content") if isinstance(part, TextPart) else None

    def part(self, part: Any) -> Any:
        if (shown := self._shown(part)) is None:
            return part
        texts, name = shown
        given = getattr(part, name)
        safe = texts.whole(given) if isinstance(given, str) else texts.structured(given)
        return replace(part, **{name: safe}, **self._asides(part, given))

    def _asides(self, holder: Any, written: Any) -> dict[str, Any]:
        names = ("citations", "citations_delta", "provider_details")
        found = {name: each for name in names if (each := getattr(holder, name, None))}
        text = written if isinstance(written, str) else ""
        return {name: self._reply.citations(each, text) for name, each in found.items()}

    async def events(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for event in events:
            if isinstance(event, PartStartEvent):
                self._rest_of(event.index)  # A part that starts again takes the place of the first.
                self._started[event.index] = event.part
                event = replace(event, part=self._fed(event.part, "", event.index))
            elif isinstance(event, PartDeltaEvent):
                event = replace(event, delta=self._fed(event.delta, "_delta", event.index))
            elif isinstance(event, PartEndEvent):
                for last in self._rest_of(event.index):
                    yield last
                event = replace(event, part=self.part(event.part))
            yield event
        for last in [each for index in self._started for each in self._rest_of(index)]:
            yield last

    def _fed(self, holder: Any, suffix: str, index: int) -> Any:
        if (shown := self._shown(self._started.get(index))) is None:
            return holder
        texts, name = shown[0], shown[1] + suffix
        given = getattr(holder, name)
        safe = texts.feed(index, given) if isinstance(given, str) else texts.structured(given)
        return replace(holder, **{name: safe}, **self._asides(holder, texts.written(index)))

    def _rest_of(self, index: int) -> list[PartDeltaEvent]:
        shown = self._shown(part := self._started.get(index))
        if not (shown and (rest := shown[0].close(index))):
            return []
        delta = next(each for kind, each in _DELTAS.items() if isinstance(part, kind))
        return [PartDeltaEvent(index=index, delta=delta(**{f"{shown[1]}_delta": rest}))]
