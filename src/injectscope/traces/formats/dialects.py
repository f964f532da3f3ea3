"""A model's request or reply in any framework's dialect, as tracing platforms pass them on."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from injectscope.core.conversation import Call, Gap, Role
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
from injectscope.gate.fields import from_repr
from injectscope.protocols.anthropic_messages.messages import read_block
from injectscope.protocols.builder import (
    ROLES,
    ConversationBuilder,
    decoded,
    output_content,
    read_content,
    refuse_unread,
)
from injectscope.protocols.chat_completions.messages import add_calls
from injectscope.protocols.responses import messages as responses
from injectscope.traces.formats import bedrock, langchain, otel_genai, pydantic_ai, vercel
from injectscope.traces.leftovers import calls_in
from injectscope.traces.span_exports import only_choice

_FORMATS = (
    (pydantic_ai.PydanticAIFormat().is_message, pydantic_ai.add_message),
    (langchain.LangChainFormat().is_message, langchain.add_message),
    (vercel.VercelFormat().is_message, vercel.add_message),
    (bedrock.BedrockFormat().is_message, bedrock.add_message),
    (otel_genai.GenAIMessagesFormat().is_message, otel_genai.add_message),
)
_ROLES = ROLES | {"human": Role.USER, "ai": Role.ASSISTANT, "model": Role.ASSISTANT}
_ASKED = ("messages", "contents", "input", "prompt", "prompts", "kwargs", "args")
_CHOICES = ("choices", "candidates", "generations")
_REPLIED = ("message", "messages", "output", "content")
_FLATTENED = re.compile(r"(?:(?:system|developer): (.*?)\n)?user: (.*)", re.DOTALL | re.IGNORECASE)
_LATER_TURN = re.compile(r"\n(assistant|ai|tool): ", re.IGNORECASE)
_REACT = re.compile(
    r"^(?:Action|Function Name): *(.+)\n+(?:Action|Function) Input: *(?s:(.*?))"
    r"(?:\n+(?:Observation|Function Output): *(?s:(.*)))?\Z",
    re.MULTILINE,
)


def is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    return "role" in item or responses.is_message(item) or any(owns(item) for owns, _ in _FORMATS)


def add_request(value: Any, builder: ConversationBuilder) -> None:
    request = as_object(value := decoded(value))
    if not is_message(request) and (key := next((k for k in _ASKED if request.get(k)), None)):
        config = as_object(request.get("config"))
        builder.offer(request.get("tools") or config.get("tools"))
        bedrock.add_settings(request, builder)
        if told := request.get("instructions") or config.get("system_instruction"):
            read_content(dig(told, "parts") or told, Role.SYSTEM, builder)
        if request.get("previous_response_id"):
            builder.gaps.add(Gap.HISTORY)
        add_request(request[key], builder)
    elif isinstance(value, list) and len(value) == 1 and not is_message(value[0]):
        add_request(value[0], builder)  # A batch of one, or a function's only argument.
    elif isinstance(value, str) and _from_python(value) is value:
        _add_text_prompt(value, builder)
    elif request == {"content": "role"}:  # All that the Claude Agent SDK logs of a later request.
        builder.gaps.add(Gap.HISTORY)
    elif value:
        _add_items(list(map(_from_python, as_list(value) or [value])), Role.CONTEXT, builder)


def add_reply(value: Any, builder: ConversationBuilder) -> None:
    reply = as_object(value := decoded(value))
    if choices := as_list(first_given(reply, *_CHOICES)):
        choices = as_list(choices[0]) or choices
        for choice in only_choice(choices):
            add_reply(
                first_given(as_object(choice), "message", "content", "text") or choice, builder
            )
    elif "tool_calls" in reply or "toolCalls" in reply:
        _add_items(
            [reply if is_message(reply) else {"role": "assistant"} | reply], Role.ASSISTANT, builder
        )
    elif not is_message(reply) and (key := next((k for k in _REPLIED if reply.get(k)), None)):
        add_reply(reply[key], builder)
    elif value and value != "null":
        _add_items(as_list(value) or [value], Role.ASSISTANT, builder)


def _from_python(item: Any) -> Any:
    """Agno logs each message as Python prints it, and ends it with objects that cannot be read."""
    if as_text(item).startswith("role='"):
        with suppress(ValueError, SyntaxError, TypeError):
            return from_repr(item.rpartition(" metrics=")[0] or item)
        raise InputError("a message is logged as Python text that cannot be read.")
    return item


def _add_text_prompt(text: str, builder: ConversationBuilder) -> None:
    if _LATER_TURN.search(text):
        raise InputError("its messages are logged as one text, in which calls cannot be told.")
    if flattened := _FLATTENED.fullmatch(text):
        builder.instruct(flattened[1] or "")
    builder.say(
        Role.CONTEXT if "\nObservation:" in text else Role.USER, flattened[2] if flattened else text
    )


def _add_items(items: list[Any], role: Role, builder: ConversationBuilder) -> None:
    """`role` is that of whatever is no message."""
    for builder.position, item in enumerate(items):
        if is_message(item) or as_text(dig(item, "type")).endswith("_output"):
            _add_message(item, builder)
        elif dig(item, "toolCallId"):
            vercel.add_message({"role": "assistant", "content": [item]}, builder)
        elif dig(item, "function", "arguments") is not None:
            add_calls({"tool_calls": [item]}, builder)
        elif dig(item, "type") in ("text", "thinking", "tool_use"):
            read_content([item], role, builder, read_block)
        elif found := next(calls_in(item), None):
            raise builder.fault(f'may hold a call in an unknown form, under "{found[0]:.60}".')
        else:
            _say(spelled(item), role, builder)


def _add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    named, content = as_text(message.get("role")), message.get("content")
    blocks = as_objects(decoded(content))
    if add := next((add for owns, add in _FORMATS if owns(message)), None):
        add(message, builder)
    elif not named:
        responses.add_item(message, builder)
    elif id := first_given(message, "tool_call_id", "toolCallId"):
        builder.output_in_order(id, output_content(content, builder), message.get("name"))
    elif blocks and all(dig(block, "function", "arguments") is not None for block in blocks):
        add_calls({"tool_calls": blocks}, builder)  # Koog's, in whichever role.
    elif named == "tool" and _is_schema(as_object(decoded(content))):
        builder.offer([decoded(content)])
    elif named in ("tool", "function"):
        builder.output_in_order(
            message.get("id"), output_content(content, builder), message.get("name")
        )
    elif _ROLES.get(named) is Role.ASSISTANT or message.get("tool_calls"):
        _add_turn(message, builder)
    elif named not in _ROLES and any(
        isinstance(e, Call) and e.call.tool == named for e in builder.entries
    ):
        builder.output("", content, tool=named)  # LangChain.js puts a message's name for its role.
    elif builder.waits_for("") and as_text(content).startswith("Observation:"):
        builder.output("", as_text(content).removeprefix("Observation:").strip())
    else:
        refuse_unread(message, builder)
        read_content(content, _ROLES.get(named, Role.AGENT), builder, read_block)


def _is_schema(content: dict[str, Any]) -> bool:
    """Langfuse lists LangChain's tools after the messages, as if they were results."""
    tool = as_object(content.get("function")) or content
    has_schema = "parameters" in tool or "input_schema" in tool or "function" in content
    return ("name" in tool and has_schema) or "function_declarations" in tool


def _add_turn(message: dict[str, Any], builder: ConversationBuilder) -> None:
    refuse_unread(message, builder, ("tool_calls", "toolCalls", "function_call"))
    content = output_content(message.get("content") or message.get("text"), builder)
    calls = as_list(decoded(first_given(message, "tool_calls", "toolCalls")))
    if dig(calls, 0, "toolCallId"):
        _add_items([*filter(None, [content]), *calls], Role.ASSISTANT, builder)
    elif isinstance(content, str) and _REACT.search(content) and not calls:
        _say(content, Role.ASSISTANT, builder)
    else:
        more = message if message.get("function_call") else message.get("additional_kwargs")
        turn = {"type": "ai", "content": content, "tool_calls": calls, "additional_kwargs": more}
        langchain.add_message(turn, builder)


def _say(text: str, role: Role, builder: ConversationBuilder) -> None:
    """ReAct agents write a call into their text, and their framework adds the result to it."""
    step = _REACT.search(text) if role is Role.ASSISTANT else None
    builder.say(role, text[: step.start()].strip() if step else text)
    if step:
        builder.call("", step[1].strip(), step[2].strip())
        if step[3] is not None:
            builder.output("", step[3].strip())
