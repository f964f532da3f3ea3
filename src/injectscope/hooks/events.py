"""An agent's event in the gate's terms, and what every agent's translation has in common."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field, JsonValue

from injectscope.core.conversation import Role, ToolCall, Utterance, items_of
from injectscope.gate.python_values import as_call
from injectscope.protocols.builder import ConversationBuilder


class Moment(Enum):
    START = auto()
    PROMPT = auto()
    BEFORE_CALL = auto()
    AFTER_CALL = auto()


class Author(Enum):
    PERSON = auto()
    AGENT = auto()
    """The agent itself or one of its sub-agents, whose calls the gate has seen."""
    OUTSIDER = auto()


class Event(BaseModel):
    """The fields that the agents share. Others are ignored."""

    hook_event_name: str
    session_id: str = Field(min_length=1)
    cwd: str = ""
    transcript_path: str | None = None
    source: str = ""
    permission_mode: str = ""
    turn_id: str = ""
    agent_id: str | None = None
    prompt: str = ""
    tool_name: str = ""
    tool_input: JsonValue = None
    tool_use_id: str = ""
    tool_response: JsonValue = None
    error: JsonValue = None


class CodingAgent:
    name: ClassVar[str]
    moments: ClassVar[Mapping[str, Moment]]
    """By the name of each event that the hook is added to."""
    delegating: ClassVar[frozenset[str]]
    """The tools that start a sub-agent, whose calls reach the hook under the same session."""
    folder: ClassVar[str]
    folder_variable: ClassVar[str]
    settings_files: ClassVar[tuple[str, ...]]
    """Those that can turn hooks off. The hook is added to the first."""
    timeout_unit: ClassVar[int] = 1
    """How many of its units make a second."""
    next_step: ClassVar[str]

    def settings_folder(self) -> Path:
        return Path(os.environ.get(self.folder_variable) or Path.home() / self.folder)

    def author(self, event: Event) -> Author:
        """An agent wraps in tags what it passes off as a prompt."""
        if event.agent_id or event.prompt.lstrip().startswith("<task-notification>"):
            return Author.AGENT
        is_tagged = re.match(r"\s*<(?:channel|(?!ide_)[a-z]+[-_][\w-]+)[ >]", event.prompt)
        return Author.OUTSIDER if is_tagged else Author.PERSON

    def typed(self, event: Event) -> str:
        """Of a person's prompt, without what an editor added, such as the selected lines."""
        builder = ConversationBuilder()
        builder.say(Role.USER, event.prompt)
        said = (entry for entry in builder.entries if isinstance(entry, Utterance))
        return "\n".join(entry.text for entry in said if entry.role is Role.USER)

    def unhooked_tools(self, event: Event) -> list[str]:
        """Those that the model has used, though no event tells of them."""
        return []

    def call(self, event: Event) -> ToolCall:
        given = event.tool_input
        return as_call(event.tool_name, given if isinstance(given, dict) else {"input": given})

    def output(self, event: Event) -> str:
        return as_text(event.error or event.tool_response)

    def can_ask(self, event: Event) -> bool:
        return False

    def question(self, for_person: str) -> dict[str, Any]:
        return _permission("ask", for_person)

    def refusal(self, for_model: str, for_person: str) -> dict[str, Any]:
        return _permission("deny", for_model) | {"systemMessage": for_person}


def _permission(decision: str, reason: str) -> dict[str, Any]:
    answer = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **answer}}


def as_text(response: Any) -> str:
    """An MCP tool's text as the model reads it, so that its fields can be told apart."""
    blocks = response.get("content") if isinstance(response, dict) else response
    if isinstance(blocks, list) and all(isinstance(b, dict) and "text" in b for b in blocks):
        return "\n".join(map(str, items_of([block["text"] for block in blocks])))
    return response if isinstance(response, str) else json.dumps(response, ensure_ascii=False)
