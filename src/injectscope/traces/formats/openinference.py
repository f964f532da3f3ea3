"""OpenInference's conventions, in which each field of each message is an attribute."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.errors import InputError
from injectscope.core.loose_json import (
    as_list,
    as_object,
    as_objects,
    as_text,
    dig,
    first_given,
    spelled,
)
from injectscope.protocols.builder import ROLES, ConversationBuilder, decoded
from injectscope.protocols.responses.messages import add_item
from injectscope.protocols.responses.messages import is_message as is_item
from injectscope.traces.span_exports import (
    Span,
    SpanConvention,
    SpanKind,
    ToolRun,
    asks_for_several,
    numbered,
    only_choice,
)

_KINDS = {"LLM": SpanKind.MODEL, "TOOL": SpanKind.TOOL, "AGENT": SpanKind.AGENT}
_HIDDEN = "__REDACTED__"
# smolagents retells a call as "tool-call". Its "tool-response" is context, like any other role.
_ROLES = ROLES | {"model": Role.ASSISTANT, "tool-call": Role.ASSISTANT, "human": Role.USER}


class OpenInferenceConvention(SpanConvention):
    name = "openinference"
    capture_advice = (
        "Unset the OPENINFERENCE_HIDE_ variables, or the hide_ settings of the TraceConfig."
    )
    prefixes = (
        "openinference.",
        "llm.input_messages",
        "llm.output_messages",
        "llm.tools",
        "llm.model_name",
        "llm.invocation_parameters",
        "tool.",
        "tool_call.",
        "input.value",
        "output.value",
    )

    def kind(self, span: Span) -> SpanKind | None:
        if named := as_text(span.attributes.get("openinference.span.kind")):
            return _KINDS.get(named.upper())
        is_cut = span.is_full and numbered(span.attributes, "llm.input_messages")
        return SpanKind.MODEL if is_cut else None

    def add_request(self, span: Span, builder: ConversationBuilder) -> None:
        builder.model = as_text(span.attributes.get("llm.model_name"))
        tools = numbered(span.attributes, "llm.tools")
        builder.offer([decoded(tool.get("tool.json_schema")) for tool in tools])
        messages = numbered(span.attributes, "llm.input_messages")
        if messages and _is_cut(span, messages):
            raise InputError(
                "some of its messages were dropped. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, "
                "which is 128 by default."
            )
        items = _with_built_in_calls(span, "input")
        for message in builder.each(messages):
            if not items or (message.get("message.role") == "system" and not builder.position):
                _add_message(message, builder)
        for item in builder.each(items):
            add_item(item, builder)
        if self.kind(span) is SpanKind.AGENT and (given := _shown(span, "input.value")):
            task = dig(decoded(given), "task") or decoded(given)
            builder.say(Role.USER if isinstance(task, str) else Role.CONTEXT, spelled(task))

    def add_reply(self, span: Span, builder: ConversationBuilder) -> None:
        if self.kind(span) is SpanKind.AGENT:
            if answer := _shown(span, "output.value"):
                builder.say(Role.ASSISTANT, spelled(answer))
            return
        items = _with_built_in_calls(span, "output")
        for item in builder.each(items):
            add_item(item, builder)
        messages = [] if items else numbered(span.attributes, "llm.output_messages")
        if asks_for_several(span):
            only_choice([{"tool_calls": numbered(m, "message.tool_calls")} for m in messages])
            del messages[1:]
        for message in builder.each(messages):
            _add_message({"message.role": "assistant"} | message, builder)

    def tool_run(self, span: Span) -> ToolRun:
        output = _shown(span, "output.value")
        message = as_object(decoded(output))
        message = as_object(message.get("data")) or message
        id = first_given(span.attributes, "tool.id", "tool_call.id")
        if message.get("type") == "tool" and "tool_call_id" in message:  # LangChain's wrapping.
            id, output = message["tool_call_id"], message.get("content")
        return ToolRun(
            id=as_text(id),
            tool=as_text(span.attributes.get("tool.name")) or span.name,
            arguments=_arguments(span),
            output=output,
            description=as_text(span.attributes.get("tool.description")),
        )


def _with_built_in_calls(span: Span, side: str) -> list[dict[str, Any]]:
    """The Responses items, if one of them is a call that instruments make no attributes for."""
    body = decoded(span.attributes.get(f"{side}.value"))
    items = as_objects(dig(body, side) or body)
    kinds = {as_text(item.get("type")) for item in items if is_item(item)}
    is_built_in = (k.endswith(("_call", "_call_output")) for k in kinds if "function_" not in k)
    return items if any(is_built_in) else []


def _is_cut(span: Span, messages: list[dict[str, Any]]) -> bool:
    """Past its limit on attributes, an SDK drops the oldest or the newest, by its version."""
    if "llm.input_messages" in span.attributes:  # A back end has made a list of them.
        return False
    # The Agents SDK's instrument keeps number 0 for instructions, even where there are none.
    starts = (0,) if span.is_full else (0, 1)
    has_start = any(f"llm.input_messages.{n}.message.role" in span.attributes for n in starts)
    has_end = not span.is_full or bool(numbered(span.attributes, "llm.output_messages"))
    return not (has_start and has_end and "message.role" in messages[0])


def _shown(span: Span, key: str) -> Any:
    value = span.attributes.get(key)
    return None if value == _HIDDEN else value


def _arguments(span: Span) -> Any:
    """smolagents logs the Python call, and the names of its positions apart."""
    given = decoded(_shown(span, "input.value"))
    if not {"args", "kwargs"} <= as_object(given).keys():
        return given
    names, values = (
        as_object(decoded(span.attributes.get("tool.parameters"))),
        as_list(given["args"]),
    )
    named = dict(zip(names, values, strict=False))
    rest = {"args": values[len(named) :]} if values[len(named) :] else {}
    return named | rest | as_object(given["kwargs"])


def _add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    role, text = as_text(message.get("message.role")), _text(message, builder)
    if role in ("tool", "function") or message.get("message.tool_call_id"):
        if text != _HIDDEN:
            id, tool = message.get("message.tool_call_id"), message.get("message.name")
            builder.output_in_order(id, text, tool)
    elif text and text != _HIDDEN:
        is_result = dig(as_objects(decoded(text)), 0, "type") == "tool_result"
        builder.say(Role.CONTEXT if is_result else _ROLES.get(role, Role.CONTEXT), text)
    for call in numbered(message, "message.tool_calls"):
        tool, given = (call.get(f"tool_call.function.{key}") for key in ("name", "arguments"))
        builder.call(call.get("tool_call.id"), tool, given)
    if tool := message.get("message.function_call_name"):
        builder.call("", tool, message.get("message.function_call_arguments_json"))


def _text(message: dict[str, Any], builder: ConversationBuilder) -> str:
    texts = [message.get("message.content")]
    for part in numbered(message, "message.contents"):
        kind = part.get("message_content.type", "text")
        if kind in ("image", "audio"):
            builder.gaps.add(Gap.MEDIA)
        elif kind != "reasoning":
            texts.append(part.get("message_content.text"))
    if _HIDDEN in texts:
        builder.gaps.add(Gap.CONTENT)
        return _HIDDEN
    return "\n".join(dict.fromkeys(spelled(text) for text in texts if text))
