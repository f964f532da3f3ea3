"""OpenTelemetry's conventions for generative AI, with the older ways of holding messages."""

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
from injectscope.protocols.anthropic_messages.messages import read_block
from injectscope.protocols.builder import (
    ConversationBuilder,
    decoded,
    follows_a_tool,
    is_frameworks_wording,
    read_content,
    refuse_unread,
    role_of,
)
from injectscope.protocols.chat_completions.messages import add_calls
from injectscope.traces.format import MessageFormat, TraceRecord
from injectscope.traces.span_exports import (
    Span,
    SpanConvention,
    SpanKind,
    ToolRun,
    asks_for_several,
    numbered,
    only_choice,
)

_KINDS = dict.fromkeys(("chat", "text_completion", "generate_content"), SpanKind.MODEL) | {
    "execute_tool": SpanKind.TOOL,
    "tool": SpanKind.TOOL,
    "invoke_agent": SpanKind.AGENT,
    "agent": SpanKind.AGENT,
}
ADK = "gcp.vertex.agent."
_MEDIA = ("blob", "file", "uri", "binary", "image-url", "audio-url", "video-url", "document-url")
_GOOGLES_MEDIA = ("inline_data", "file_data", "inlineData", "fileData")
_THOUGHTS = ("reasoning", "thinking", "Microsoft.Extensions.AI.TextReasoningContent")
_SIGNATURES = {"thought_signature", "thoughtSignature"}


class GenAIMessagesFormat(MessageFormat):
    """The conventions' messages, saved without their spans."""

    name = "otel-genai"

    def is_message(self, item: dict[str, Any]) -> bool:
        return "role" in item and isinstance(item.get("parts"), list) and "content" not in item

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        _add_messages(record.messages, builder)


class GenAIConvention(SpanConvention):
    name = GenAIMessagesFormat.name
    capture_advice = (
        "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
        "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental (in pydantic-ai, "
        "include_content=True), or save the agent's requests with `injectscope record`."
    )
    prefixes = ("gen_ai.", "llm.request.", "traceloop.", ADK, "pydantic_ai.all_messages", "tool_")

    def kind(self, span: Span) -> SpanKind | None:
        keys = ("gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
        if named := as_text(first_given(span.attributes, *keys)):
            return _KINDS.get(named)
        if "gen_ai.tool.name" in span.attributes:
            return SpanKind.TOOL
        asked = first_given(
            span.attributes, "gen_ai.request.model", "gen_ai.input.messages", "gen_ai.prompt.0.role"
        )
        return SpanKind.MODEL if asked else None

    def add_request(self, span: Span, builder: ConversationBuilder) -> None:
        builder.model = as_text(
            first_given(span.attributes, "gen_ai.response.model", "gen_ai.request.model")
        )
        builder.offer(decoded(_find(span, "gen_ai.tool.definitions")))
        builder.offer(numbered(span.attributes, "llm.request.functions"))
        adk = as_object(_parsed(span, f"{ADK}llm_request"))
        builder.offer(dig(adk, "config", "tools"))
        instructions = decoded(_find(span, "gen_ai.system_instructions"))
        if instructions := instructions or dig(adk, "config", "system_instruction"):
            read_content(instructions, Role.SYSTEM, builder)
        events = [(name.split("."), fields) for name, fields in span.events]
        _add_messages(
            _parsed(span, "gen_ai.input.messages")
            or _parsed(span, "pydantic_ai.all_messages")
            or adk.get("contents")
            or _numbered_messages(span, "gen_ai.prompt")
            or [{"role": name[1]} | fields for name, fields in events if name[2:] == ["message"]],
            builder,
        )

    def add_reply(self, span: Span, builder: ConversationBuilder) -> None:
        choices = [
            decoded(fields.get("message"))
            for name, fields in span.events
            if name == "gen_ai.choice"
        ]
        messages = (
            _parsed(span, "gen_ai.output.messages")
            or as_objects([dig(_parsed(span, f"{ADK}llm_response"), "content")])
            or _numbered_messages(span, "gen_ai.completion")
            or [choice if isinstance(choice, dict) else {"content": choice} for choice in choices]
        )
        # An agent's span lists a whole run, and some instruments give each call a message.
        are_choices = all(dig(each, "finish_reason") and dig(each, "parts") for each in messages)
        if self.kind(span) is SpanKind.MODEL and (
            are_choices or choices[1:] or asks_for_several(span)
        ):
            messages = only_choice(messages)
        _add_messages([{"role": "assistant"} | as_object(each) for each in messages], builder)

    def tool_run(self, span: Span) -> ToolRun:
        events = dict(span.events)
        arguments = ("gen_ai.tool.call.arguments", "gen_ai.tool.input", "tool_arguments")
        outputs = ("gen_ai.tool.call.result", "gen_ai.tool.output", "tool_response")
        given = first_given(
            span.attributes, *arguments, f"{ADK}tool_call_args", "traceloop.entity.input"
        )
        output = first_given(
            span.attributes, *outputs, f"{ADK}tool_response", "traceloop.entity.output"
        )
        return ToolRun(
            id=call_id(span.attributes.get("gen_ai.tool.call.id")),
            tool=as_text(first_given(span.attributes, "gen_ai.tool.name", "traceloop.entity.name"))
            or span.name.removeprefix("execute_tool "),
            arguments=dig(events, "gen_ai.tool.message", "content") if given is None else given,
            output=dig(events, "gen_ai.choice", "message") if output is None else output,
            description=as_text(first_given(span.attributes, "gen_ai.tool.description")),
        )


def _find(span: Span, key: str) -> Any:
    holders = (span.attributes, *(fields for _, fields in span.events))
    return next((holder[key] for holder in holders if key in holder), None)


def _parsed(span: Span, key: str) -> Any:
    value = decoded(_find(span, key))
    if value and not isinstance(value, dict | list):
        raise InputError(
            f"{key} is not valid JSON. If it is cut short, raise "
            "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or the limit of the back end."
        )
    return [value] if value and isinstance(value, dict) and key.endswith("messages") else value


def _numbered_messages(span: Span, prefix: str) -> list[dict[str, Any]]:
    return [
        {"role": "assistant", **message, "tool_calls": numbered(message, "tool_calls")}
        for message in numbered(span.attributes, prefix)
    ]


def _add_messages(messages: Any, builder: ConversationBuilder) -> None:
    for message in builder.each(as_list(messages)):
        add_message(message, builder)


def add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    named = "assistant" if message.get("role") == "model" else message.get("role")
    role = Role.CONTEXT if named == "tool" else role_of({"role": named}, builder)
    if "parts" in message:
        refuse_unread(message, builder, ["parts"])
        add_parts(as_list(message["parts"]), role, builder)
    else:
        _add_older(message, role, builder)


def add_parts(parts: list[Any], role: Role, builder: ConversationBuilder) -> None:
    start = len(builder.entries)
    opening = as_text(dig(parts, 0, "text") or dig(parts, 0, "content"))
    if role is Role.USER and is_frameworks_wording(opening):
        role = Role.CONTEXT  # The parts that follow are what it introduces.
    for part in map(as_object, parts):
        is_tools = role is Role.USER and follows_a_tool(builder, start)
        _add_part(part, Role.CONTEXT if is_tools else role, builder)


def call_id(logged: Any) -> str:
    """Microsoft's Agent Framework logs a list: the id of the run, then that of the call."""
    return as_text(dig(decoded(logged), -1) or logged)


def _add_older(message: dict[str, Any], role: Role, builder: ConversationBuilder) -> None:
    """Content is text, or the provider's own blocks as JSON."""
    content = message.get("content")
    blocks = as_objects(decoded(content))
    if blocks and all(map(_is_bedrocks, blocks)):
        for block in blocks:
            _add_part(block, role, builder)
    elif message.get("role") == "tool":
        builder.output_in_order(message.get("tool_call_id") or message.get("id"), content)
    else:
        kinds = [as_text(block.get("type")) for block in blocks]
        if any(kind in ("text", "tool_use", "tool_result") for kind in kinds):
            content = blocks
        if content:
            read_content(content, role, builder, read_block)
        add_calls(message, builder)


def _is_bedrocks(block: dict[str, Any]) -> bool:
    return len(block) == 1 and not block.keys().isdisjoint(("text", "toolUse", "toolResult"))


def _add_part(part: dict[str, Any], role: Role, builder: ConversationBuilder) -> None:
    """Google's and Amazon's kits put their own parts here, which have no type."""
    part = {key: value for key, value in part.items() if value is not None or "type" in part}
    kind = as_text(part.get("type"))
    call = part.get("function_call") or part.get("functionCall") or part.get("toolUse")
    answer = part.get("function_response") or part.get("functionResponse") or part.get("toolResult")
    if call or kind in ("tool_call", "server_tool_call"):
        call = as_object(call) or part
        given = first_given(call, "arguments", "args", "input", "server_tool_call")
        hosted = kind == "server_tool_call" or bool(part.get("builtin"))
        builder.call(
            call_id(call.get("id") or call.get("toolUseId")), call.get("name"), given, hosted=hosted
        )
    elif answer or kind in ("tool_call_response", "server_tool_call_response"):
        _add_answer(as_object(answer) or part, builder)
    elif code := first_given(part, "executable_code", "executableCode"):
        builder.call("", "code_execution", code, hosted=True)
    elif result := first_given(part, "code_execution_result", "codeExecutionResult"):
        builder.output("", dig(result, "output"), tool="code_execution")
    elif kind in _THOUGHTS or part.get("thought") or part.keys() <= _SIGNATURES:
        return
    elif kind in _MEDIA or not part.keys().isdisjoint(_GOOGLES_MEDIA):
        builder.gaps.add(Gap.MEDIA)
    elif kind == "text" or "text" in part:
        if (text := first_given(part, "content", "text")) is None:
            builder.gaps.add(Gap.CONTENT)
        elif text:
            builder.say(role, spelled(text))
    else:
        read_content([part], role, builder)


def _add_answer(answer: dict[str, Any], builder: ConversationBuilder) -> None:
    keys = ("response", "result", "content", "server_tool_call_response")
    if answer.keys().isdisjoint(keys):
        builder.gaps.add(Gap.CONTENT)
        return
    content = first_given(answer, *keys)
    if (blocks := as_objects(content)) and all(block.keys() == {"text"} for block in blocks):
        content = "\n".join(spelled(block["text"]) for block in blocks)
    builder.output_in_order(
        call_id(answer.get("id") or answer.get("toolUseId")), content, answer.get("name")
    )
