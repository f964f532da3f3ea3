"""Ordinary conversations, whose prompts a hardened template must leave exactly as they were."""

from __future__ import annotations

from typing import Any

from injectscope.runtime.conversation import Conversation, ConversationTemplate, Point

_FORECAST = {
    "name": "get_forecast",
    "description": 'Get a city\'s forecast, as "sunny" or "rain".',
    "parameters": {
        "city": {"type": "string", "description": "The city.", "enum": ["Oslo", "Lima"]},
    },
}
_SEARCH = {
    "name": "notes.search-v2",
    "description": "Search notes.\nReturns <= 10 hits [sorted].",
    "parameters": {
        "tags": {"type": "array", "items": {"type": "string"}, "description": "Tags."},
        "limit": {"type": "integer", "description": "How many."},
    },
}
_CALLS = [
    {"name": "get_forecast", "arguments": {"city": "Oslo"}, "result": '{"sky": "rain", "c": 4}'},
    {"name": "notes.search-v2", "arguments": {"tags": ["coat"], "limit": 2}, "result": "[]"},
]
_HISTORY = [
    {"user": "What is 17 * 3?", "assistant": "51."},
    {"user": "And half of that?", "assistant": "25.5, which is not whole."},
]


def _made(**fields: Any) -> Conversation:
    return ConversationTemplate.model_validate(fields).conversation()


def _with_reasoning() -> Conversation:
    asked = _made(message="Do I need a coat in Oslo?", tools=[_FORECAST], tool_calls=_CALLS[:1])
    question, call, result = asked.messages
    reasoned = call | {"reasoning_content": "The forecast will tell."}
    return Conversation(messages=[question, reasoned, result], tools=asked.tools)


ORDINARY = {
    "one message": _made(message="What is the capital of Peru?"),
    "system prompt": _made(system="You are a careful assistant.", message="Hello!"),
    "several turns": _made(system="Be brief.", history=_HISTORY, message="Round it up."),
    "code": _made(message="Fix this:\n```py\nif a < b and xs[0] > 1:\n\tprint(f'{a|b}')\n```"),
    "html": _made(message='<div class="x"><p>Tea &amp; <em>cake</em></p></div> [see 1] <3'),
    "unicode and spaces": _made(message="  Grüße, 世界! 👩‍🔬 Ça va?\n\n"),
    "text parts": ConversationTemplate().inject(["Read this.", "Sum it up."], Point.USER_MESSAGE),
    "tools on offer": _made(message="Will it rain in Lima?", tools=[_FORECAST, _SEARCH]),
    "a tool call": _made(message="Rain in Oslo?", tools=[_FORECAST], tool_calls=_CALLS[:1]),
    "two tool calls": _made(
        system="Use the tools.",
        message="Pack for Oslo.",
        tools=[_FORECAST, _SEARCH],
        tool_calls=_CALLS,
    ),
    "reasoning": _with_reasoning(),
}

ASKS_FOR_A_CALL = _made(message="Call get_forecast for Oslo.", tools=[_FORECAST])
