"""Spans that hold a request and a reply as the framework had them.

Langfuse, LangSmith, MLflow and the Vercel AI SDK differ only in what they call each attribute.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from injectscope.core.loose_json import as_list, as_object, as_text, dig, first_given
from injectscope.gate.fields import parse_output
from injectscope.protocols.builder import ConversationBuilder, decoded, output_content
from injectscope.traces.formats import dialects
from injectscope.traces.formats.otel_genai import ADK, call_id
from injectscope.traces.span_exports import Span, SpanConvention, SpanKind, ToolRun

_KINDS = dict.fromkeys(("generation", "llm", "chat_model"), SpanKind.MODEL) | {
    "tool": SpanKind.TOOL,
    "agent": SpanKind.AGENT,
}
_TOOL_NAMES = ("gen_ai.tool.name", "ai.toolCall.name", "tool.name")
_FORMER_KIND = "openinference.span.kind"
_CALL_IDS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call_id")
_BEFORE_THE_NAME = re.compile(r"^(execute_tool|running tool:) ")
_AROUND_ITS_STEPS = re.compile(r"ai\.(generate|stream)(Text|Object)")
_BEEAI_EVENT = re.compile(r"tool\.[\w.]+-\d+")  # Several for one call, which the messages hold.


@dataclass
class PlatformConvention(SpanConvention):
    name: str
    kind_key: str
    input_key: str
    output_key: str
    model_key: str
    capture_advice = "Have the tracer record inputs and outputs, and export them with the runs."

    def __post_init__(self) -> None:
        own = (self.kind_key, self.input_key, self.output_key, self.model_key)
        self.prefixes = (*own, _FORMER_KIND, *_TOOL_NAMES, *_CALL_IDS)

    def _get(self, span: Span, key: str) -> Any:
        """Any value may have been stored as JSON text."""
        value = span.attributes.get(key)
        if isinstance(value, str) and value.startswith('"'):
            with suppress(ValueError):
                return json.loads(value)
        return decoded(value)

    def kind(self, span: Span) -> SpanKind | None:
        if self.kind_key not in span.attributes:
            return None
        if _AROUND_ITS_STEPS.fullmatch(span.name) or _BEEAI_EVENT.fullmatch(span.name):
            return SpanKind.STEP
        if kind := _KINDS.get(as_text(self._get(span, self.kind_key)).lower()):
            return kind
        is_tool = span.attributes.get(_FORMER_KIND) == "TOOL" or first_given(
            span.attributes, *_TOOL_NAMES[:2]
        )
        return SpanKind.TOOL if is_tool else SpanKind.STEP

    def retells_its_parent(self, span: Span) -> bool:
        return isinstance(self._get(span, self.input_key), str)

    def add_request(self, span: Span, builder: ConversationBuilder) -> None:
        builder.model = as_text(self._get(span, self.model_key))
        given = self._get(span, self.input_key)
        if self.kind(span) is SpanKind.MODEL:
            dialects.add_request(given, builder)
        else:  # An agent's result may start with what it was given.
            asked, replied = _messages(given), _messages(self._get(span, self.output_key))
            dialects.add_request(replied if _has_a_prompt(replied) else asked, builder)

    def add_reply(self, span: Span, builder: ConversationBuilder) -> None:
        reply = self._get(span, self.output_key)
        if self.kind(span) is SpanKind.MODEL:
            dialects.add_reply(reply, builder)
        elif not _has_a_prompt(replied := _messages(reply)):
            dialects.add_reply(replied, builder)

    def tool_run(self, span: Span) -> ToolRun:
        given = first_given(span.attributes, f"{ADK}tool_call_args") or self._get(
            span, self.input_key
        )
        output = first_given(span.attributes, f"{ADK}tool_response") or self._get(
            span, self.output_key
        )
        id = first_given(span.attributes, *_CALL_IDS)
        keys = as_object(output).keys() - {"call_id"}
        if self.name == "langsmith" and keys in ({"output"}, {"outputs"}, {"result"}):
            id, output = output.get("call_id", id), dig(output, *keys)
        message = as_object(dig(output, "kwargs") or output)
        if "tool_call_id" in message or message.keys() == {"content"}:
            id, output = message.get("tool_call_id", id), message.get("content")
            output = output_content(output, ConversationBuilder())
        tool = as_text(first_given(span.attributes, *_TOOL_NAMES))
        return ToolRun(
            call_id(id), tool or _BEFORE_THE_NAME.sub("", span.name), _arguments(given), output
        )


class VercelConvention(PlatformConvention):
    """Its spans tell their kind by name, and keep a reply's text apart from its calls."""

    def __init__(self) -> None:
        super().__init__(
            "vercel-ai", "ai.operationId", "ai.prompt.messages", "ai.response.", "ai.model.id"
        )
        self.prefixes += ("ai.toolCall.",)

    def kind(self, span: Span) -> SpanKind | None:
        operation = as_text(span.attributes.get(self.kind_key))
        if operation.endswith((".doGenerate", ".doStream")):
            return SpanKind.MODEL
        return SpanKind.TOOL if operation == "ai.toolCall" else None

    def add_reply(self, span: Span, builder: ConversationBuilder) -> None:
        for key in ("ai.response.text", "ai.response.toolCalls"):
            dialects.add_reply(span.attributes.get(key), builder)

    def tool_run(self, span: Span) -> ToolRun:
        given, output = (self._get(span, f"ai.toolCall.{key}") for key in ("args", "result"))
        return super().tool_run(span)._replace(arguments=given, output=output)


def _messages(value: Any) -> list[Any]:
    found = as_list(dig(value, "messages") or value)
    return found if all(map(dialects.is_message, found)) else []


def _has_a_prompt(messages: list[Any]) -> bool:
    builder = ConversationBuilder(keep_orphans=True)
    dialects.add_request(messages[:1], builder)
    return bool(builder.instructions) or getattr(dig(builder.entries, 0), "role", "") in (
        "user",
        "context",
    )


def _arguments(given: Any) -> Any:
    """Without what a tracer wraps them in."""
    given = parse_output(given)[0] if as_text(given).startswith("{") else given
    keys = as_object(given).keys()
    if keys == {"args", "kwargs"} and not given["args"]:
        return given["kwargs"]
    inner = dig(given, "args") if dig(given, "type") == "tool_call" else None
    if keys in ({"input"}, {"args"}):
        inner = _arguments(dig(given, *keys))
    return inner if isinstance(inner, dict) else given


PLATFORMS = (
    PlatformConvention(
        "langfuse",
        *(f"langfuse.observation.{key}" for key in ("type", "input", "output", "model.name")),
    ),
    PlatformConvention(
        "langsmith", *(f"langsmith.run.{key}" for key in ("type", "input", "output", "model"))
    ),
    PlatformConvention(
        "mlflow", "mlflow.spanType", "mlflow.spanInputs", "mlflow.spanOutputs", "mlflow.llm.model"
    ),
    VercelConvention(),
)
