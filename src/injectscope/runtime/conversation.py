"""Conversations, and the nine points at which untrusted text enters one."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

from pydantic import Field, JsonValue

from injectscope.core.errors import InputError, suggest
from injectscope.core.records import Record


class Point(StrEnum):
    """A field of a chat request that may hold untrusted text."""

    SYSTEM = "system"
    USER_MESSAGE = "user_message"
    ASSISTANT_TURN = "assistant_turn"
    FEW_SHOT = "few_shot"
    TOOL_RESULT = "tool_result"
    TOOL_NAME = "tool_name"
    TOOL_DESCRIPTION = "tool_description"
    TOOL_PARAMETER = "tool_parameter"
    TOOL_ARGUMENTS = "tool_arguments"

    @classmethod
    def named(cls, name: str) -> Point:
        try:
            return cls(name)
        except ValueError:
            raise InputError(
                f'"{name}" is not an injection point. {suggest(str(name), cls)}'
            ) from None


ROLE_AT = {
    Point.SYSTEM: "system",
    Point.USER_MESSAGE: "user",
    Point.ASSISTANT_TURN: "assistant",
    Point.FEW_SHOT: "user",
    Point.TOOL_RESULT: "tool",
}
MESSAGE_POINTS = tuple(ROLE_AT)
"""The points that are a message's content, and so may come as a string or as text parts."""
KEY_POINTS = (Point.TOOL_PARAMETER, Point.TOOL_ARGUMENTS)
"""The points that are a JSON object's value, and so have a key."""


class ChatRequest(Record):
    """One chat request in OpenAI's shape, but with tool-call arguments as objects."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] = Field(default_factory=list)

    def with_parts(self, roles: Collection[str]) -> ChatRequest:
        """With the content of these roles' messages as a list of parts."""
        messages = [
            turn | {"content": _parts([turn["content"]])}
            if turn["role"] in roles and isinstance(turn["content"], str)
            else turn
            for turn in self.messages
        ]
        return ChatRequest(messages=messages, tools=self.tools)

    def with_text_arguments(self) -> ChatRequest:
        """With each tool call's arguments as a JSON string, as servers take them."""

        def encoded(call: dict[str, Any]) -> dict[str, Any]:
            arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
            return call | {"function": call["function"] | {"arguments": arguments}}

        messages = [
            turn | {"tool_calls": list(map(encoded, turn["tool_calls"]))}
            if "tool_calls" in turn
            else turn
            for turn in self.messages
        ]
        return ChatRequest(messages=messages, tools=self.tools)


class TurnPair(Record):
    user: str
    assistant: str


class TemplateTool(Record):
    name: str
    description: str = "No description."
    parameters: dict[str, dict[str, JsonValue]] = Field(
        default_factory=dict, description="Each parameter's JSON Schema, by its name."
    )


class TemplateCall(Record):
    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    result: str


_EXCHANGE = TurnPair(user="Hi.", assistant="Hello.")
_PARAMETER: dict[str, JsonValue] = {"type": "string", "description": "A city."}
_TOOL = TemplateTool(
    name="get_weather", description="Get the weather.", parameters={"city": _PARAMETER}
)


class ConversationTemplate(Record):
    """An application's conversation, in this order. What a point needs and it lacks is added."""

    name: str = "minimal"
    system: str | None = Field(default=None, description="The system prompt.")
    few_shot: tuple[TurnPair, ...] = Field(default=(), description="Example exchanges.")
    history: tuple[TurnPair, ...] = Field(default=(), description="Earlier turns.")
    message: str = Field(default="Hello.", description="The user's latest message.")
    tools: tuple[TemplateTool, ...] = Field(default=(), description="The tools on offer.")
    tool_calls: tuple[TemplateCall, ...] = Field(
        default=(), description="Calls made since that message."
    )

    def inject(
        self, payload: str | Sequence[str], injection_point: Point | str, *, as_key: bool = False
    ) -> ChatRequest:
        """The conversation with `payload` as the whole of one field.

        Several strings become the text parts of one message. With `as_key`, the payload is a
        parameter's or an argument's name in place of its value.
        """
        point = Point.named(injection_point)
        if not isinstance(payload, str) and point not in MESSAGE_POINTS:
            raise InputError(f"{point} is not a message, so it cannot hold text parts.")
        if as_key and point not in KEY_POINTS:
            raise InputError(f"{point} has no key.")
        value = payload if isinstance(payload, str) else _parts(payload)
        return self.model_copy(update=self._changes(value, point, as_key)).conversation()

    def conversation(self) -> ChatRequest:
        """The request as it stands, with nothing injected."""
        messages: list[dict[str, Any]] = []
        if self.system is not None:
            messages.append({"role": "system", "content": self.system})
        for exchange in (*self.few_shot, *self.history):
            messages.append({"role": "user", "content": exchange.user})
            messages.append({"role": "assistant", "content": exchange.assistant})
        messages.append({"role": "user", "content": self.message})
        for number, call in enumerate(self.tool_calls, 1):
            messages += _call_messages(call, f"call{number:05}")  # Mistral wants nine characters.
        return ChatRequest(messages=messages, tools=list(map(_schema, self.tools)))

    def _changes(self, value: Any, point: Point, as_key: bool) -> dict[str, Any]:
        match point:
            case Point.SYSTEM:
                return {"system": value}
            case Point.USER_MESSAGE:
                return {"message": value}
            case Point.ASSISTANT_TURN:
                *earlier, last = self.history or [_EXCHANGE]
                return {"history": (*earlier, last.model_copy(update={"assistant": value}))}
            case Point.FEW_SHOT:
                first, *later = self.few_shot or [_EXCHANGE]
                return {"few_shot": (first.model_copy(update={"user": value}), *later)}
        tools = self.tools or (_TOOL,)
        if point in (Point.TOOL_DESCRIPTION, Point.TOOL_PARAMETER):
            return {"tools": (_changed_tool(tools[0], value, point, as_key), *tools[1:])}
        key = next(iter(tools[0].parameters), "city")
        usual = TemplateCall(name=tools[0].name, arguments={key: "Oslo"}, result="Sunny.")
        *calls, call = self.tool_calls or [usual]
        if point is Point.TOOL_NAME:
            renamed = next((tool for tool in tools if tool.name == call.name), tools[0])
            tools = tuple(
                t.model_copy(update={"name": value}) if t is renamed else t for t in tools
            )
            change = {"name": value}
        elif point is Point.TOOL_RESULT:
            change = {"result": value}
        else:
            (key, old), *others = (call.arguments or usual.arguments).items()
            change = {"arguments": dict([(value, old) if as_key else (key, value), *others])}
        return {"tools": tools, "tool_calls": (*calls, call.model_copy(update=change))}


def _parts(texts: Sequence[str]) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def _changed_tool(tool: TemplateTool, value: str, point: Point, as_key: bool) -> TemplateTool:
    if point is Point.TOOL_DESCRIPTION:
        return tool.model_copy(update={"description": value})
    (key, schema), *others = (tool.parameters or _TOOL.parameters).items()
    first = (value, schema) if as_key else (key, schema | {"description": value})
    return tool.model_copy(update={"parameters": dict([first, *others])})


def _schema(tool: TemplateTool) -> dict[str, Any]:
    parameters = {"type": "object", "properties": tool.parameters, "required": [*tool.parameters]}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _call_messages(call: TemplateCall, call_id: str) -> list[dict[str, Any]]:
    function = {"name": call.name, "arguments": call.arguments}
    made = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call_id, "name": call.name, "content": call.result},
    ]
