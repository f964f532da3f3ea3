"""The filter of replies under pydantic-ai: a response's parts, whole or as a stream's events."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import (
    CompactionPart,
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


def filtered_model(request: ModelRequestContext, safe: SafeParts) -> Model:
    """Only a model can change what `run_stream` reads, or what is sent and not stored."""
    has_asides = any(_as_written(message) is not message for message in request.messages)
    is_needed = has_asides or (safe.reply.may_be_needed and request.streaming)
    return _FilteredModel(request.model, safe) if is_needed else request.model


def _as_written(message: ModelMessage) -> Any:
    return restored(message) if isinstance(message, ModelResponse) else message


class _FilteredModel(WrapperModel):
    def __init__(self, wrapped: Model, safe: SafeParts) -> None:
        super().__init__(wrapped)
        self._safe = safe

    async def count_tokens(self, messages: list[ModelMessage], *more: Any, **named: Any) -> Any:
        return await self.wrapped.count_tokens([*map(_as_written, messages)], *more, **named)

    async def request(self, messages: list[ModelMessage], *more: Any, **named: Any) -> Any:
        return await self.wrapped.request([*map(_as_written, messages)], *more, **named)

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *more: Any, **named: Any
    ) -> AsyncIterator[StreamedResponse]:
        sent = [*map(_as_written, messages)]
        async with self.wrapped.request_stream(sent, *more, **named) as stream:
            if self._safe.reply.may_be_needed:
                _filter_in_place(stream, self._safe)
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


def _output_functions(ctx: RunContext[Any]) -> dict[str, str]:
    """By their tools' names. No public name says so before the model has replied."""
    toolsets: list[Any] = []
    if ctx.tool_manager:
        ctx.tool_manager.toolset.apply(toolsets.append)
    found = (each for toolset in toolsets for each in getattr(toolset, "processors", {}).items())
    schemas = ((tool, getattr(processor, "_function_schema", None)) for tool, processor in found)
    return {tool: getattr(schema.function, "__name__", tool) for tool, schema in schemas if schema}


class SafeParts:
    def __init__(
        self, reply: GuardedReply, ctx: RunContext[Any], parameters: ModelRequestParameters
    ) -> None:
        self.reply = reply
        outputs, functions = parameters.output_tools, _output_functions(ctx)
        self._are_answers = {tool.name: True for tool in outputs} | {
            tool: not any(map(reply.is_a_tool, (tool, name))) for tool, name in functions.items()
        }
        answers = (t for t in (*outputs, *parameters.function_tools) if self._is_answer(t.name))
        reply.expect([tool.parameters_json_schema for tool in answers])
        reply.expect(parameters.output_object)
        self._started: dict[int, Any] = {}

    def _is_answer(self, tool: str) -> bool:
        return self._are_answers.get(tool, self.reply.is_answer(tool))

    def _shown(self, part: Any) -> tuple[SafeTexts, str] | None:
        """The filter of a part that a person is shown, and its field."""
        if isinstance(part, ToolCallPart):
            return (self.reply.arguments, "args") if self._is_answer(part.tool_name) else None
        if isinstance(part, ThinkingPart | CompactionPart):
            return self.reply.asides, "content"
        return (self.reply.texts, "content") if isinstance(part, TextPart) else None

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
        return {name: self.reply.citations(each, text) for name, each in found.items()}

    async def events(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for event in events:
            if isinstance(event, PartStartEvent):
                self.reply.look_for_hosted_tools(event.part)
                self._rest_of(event.index)  # A part that starts again takes the place of the first.
                self._started[event.index] = event.part
                grows = isinstance(event.part, tuple(_DELTAS))
                part = self._fed(event.part, "", event.index) if grows else self.part(event.part)
                event = replace(event, part=part)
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
