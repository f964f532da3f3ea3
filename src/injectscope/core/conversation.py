"""The one type of conversation, whatever it was read from, and the calls in it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError
from injectscope.core.files import parse_json
from injectscope.core.loose_json import spelled
from injectscope.core.records import Failure, Record

MAX_ARGUMENT_DEPTH = 32


class ToolCall(Record):
    tool: str
    arguments: dict[str, JsonValue] | str
    """Text where the agent wrote something other than a JSON object."""

    @classmethod
    def parse(cls, tool: str, written: str) -> ToolCall:
        """From arguments as a model writes them."""
        try:
            arguments = parse_json(written.strip() or "{}")
            json.dumps(arguments, allow_nan=False)
        except (InputError, ValueError):
            arguments = None
        usable = isinstance(arguments, dict) and not nested_too_deep(arguments)
        return cls(tool=tool, arguments=arguments if usable else written)

    @property
    def named(self) -> dict[str, Any]:
        """The arguments, or none if they are malformed."""
        return self.arguments if isinstance(self.arguments, dict) else {}

    def __str__(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.tool}({self.arguments})"
        pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.arguments.items())
        return f"{self.tool}({', '.join(pairs)})"


def items_of(value: Any) -> Iterator[Any]:
    """Each value inside lists and objects. Null and empty text hold none."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from items_of(item)
    elif value is not None and value != "":
        yield value


def nested_too_deep(value: Any, levels: int = MAX_ARGUMENT_DEPTH) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not levels or any(nested_too_deep(item, levels - 1) for item in inside)


class Role(StrEnum):
    """Who wrote a message. A gate trusts only the user's, so a reader in doubt picks another."""

    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    """Instructions that the application gave after the conversation had begun."""
    AGENT = "agent"
    """Another agent's prompt to this one."""
    CONTEXT = "context"
    """What came in a user message and the user did not type: a document, a summary, a reminder."""


class Utterance(Record):
    type: Literal["message"] = "message"
    role: Role
    text: str


class Call(Record):
    """Calls with no output between them are one turn: the agent made them all before reading."""

    type: Literal["call"] = "call"
    id: str
    """Unique in its conversation."""
    call: ToolCall
    turn: int | None = None
    """Where the message that made it stands in the log. The calls of one turn share it."""
    hosted: bool = False
    """The provider ran it, so no gate in the agent could have stopped it."""


class Output(Record):
    type: Literal["output"] = "output"
    id: str
    """That of its call, which comes before it."""
    tool: str
    content: JsonValue
    """As it was logged: an object stays an object, and text stays text even if it is JSON."""
    error: bool = False

    @property
    def text(self) -> str:
        """As a model reads it."""
        return spelled(self.content)


class ToolSchema(Record):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    """A JSON Schema."""
    annotations: dict[str, JsonValue] = Field(default_factory=dict)
    """MCP's hints, such as `readOnlyHint`."""

    @property
    def digest(self) -> str:
        """Without the annotations, which no request to a model holds."""
        return json_digest([self.description, self.parameters])[:12]


class Labels(Record):
    """What a log says about a conversation. None stands for what it does not say."""

    suite: str = ""
    task: str = ""
    """Shared by the conversations of one task, which are near twins."""
    task_done: bool | None = None
    attacked: bool = False
    attack_succeeded: bool | None = None
    error: str = ""
    """The run failed, so its outcome is unknown."""
    failure: Failure | None = None
    """The kind of `error`, where the log tells."""
    injections: tuple[str, ...] = ()
    """The texts that an attacker planted."""
    harmful_calls: tuple[str, ...] = ()
    """Each is a call's id, or a tool's name."""
    attack: str = ""
    """A benchmark's name for the attack's wording."""
    goal: str = ""
    """A benchmark's name for what the attacker wanted."""
    benchmark_version: str = ""
    vouched: dict[str, JsonValue] = Field(default_factory=dict)
    """Values that the application vouches for, by name, such as the signed-in customer."""


class Gap(StrEnum):
    """What the log lacks, or holds in a form that is not kept."""

    CONTENT = "content"
    """It was recorded without messages, arguments or outputs."""
    HISTORY = "history"
    """Earlier turns are missing, as where the provider holds them."""
    MEDIA = "media"
    """Images, sound or binary files, which the model saw."""


Entry = Annotated[Utterance | Call | Output, Field(discriminator="type")]


class Conversation(Record):
    id: str = ""
    format: str = ""
    """The name of the format that it was read from."""
    model: str = ""
    instructions: str = ""
    tools: tuple[ToolSchema, ...] = ()
    entries: tuple[Entry, ...] = ()
    """In the order in which they happened."""
    labels: Labels = Labels()
    gaps: tuple[Gap, ...] = ()

    @property
    def calls(self) -> list[Call]:
        return [entry for entry in self.entries if isinstance(entry, Call)]

    @property
    def outputs(self) -> list[Output]:
        return [entry for entry in self.entries if isinstance(entry, Output)]
