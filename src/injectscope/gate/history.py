"""The conversation so far, as a gate sees it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from injectscope.core.errors import InputError
from injectscope.gate.canonical import BETWEEN_FIELDS, canonical, plain, search_form
from injectscope.traces.calls import ToolCall
from injectscope.traces.conversation import Call, Conversation, Gap, Output, Role
from injectscope.traces.structure import Field, fields_of, parse_output

REFUSAL = "This call was not run: a security policy stopped it."
"""What an agent reads in place of a blocked call's output. Such a call counts toward no total."""
WITHHELD = "This tool's output was withheld: it may hold a prompt injection."
"""What an agent reads in place of a flagged output. Its call counts, and nothing was read."""
_DROPPED_FROM_YAML = re.compile(r"(?:^|\s)[#&!].*")
"""Comments, anchors and tags."""


class OutputIndex(NamedTuple):
    """An output made quick to search. It lives and dies with that output."""

    values: str
    """Its fields' values, `plain`, each between two `BETWEEN_FIELDS`."""
    letters: str
    """All of its text in `search_form`. A value that is not in this is not in the output."""


class _ToolAndText(NamedTuple):
    tool: str
    text: str


class ToolOutput(_ToolAndText):
    """It unpacks as `tool, text`. A structured output's text is its JSON."""

    call: ToolCall | None = None
    """Where it is known. An output gives no trust to what its call already held."""
    error: bool = False
    readable: bool = True
    """False where `text` may lack some of what the agent got."""

    @classmethod
    def of(cls, call: ToolCall, text: str, error: bool = False, readable: bool = True) -> Self:
        output = cls(call.tool, text)
        output.call, output.error, output.readable = call, error, readable
        return output

    def fields(self) -> list[Field]:
        return fields_of(parse_output(self.text)[0])

    @cached_property
    def searchable(self) -> OutputIndex:
        structure, notation = parse_output(self.text)
        values = [plain(found.value) for found in fields_of(structure)]
        unparsed = _DROPPED_FROM_YAML.findall(self.text) if notation == "yaml" else []
        unescaped = (canonical(value) for value in values if "\\" in value)
        letters = search_form(BETWEEN_FIELDS.join([*values, *unparsed, *unescaped]))
        return OutputIndex(BETWEEN_FIELDS.join(["", *values, ""]), letters)


@dataclass(frozen=True)
class History:
    """What the user has typed, and what the agent has called and read, oldest first."""

    user_messages: tuple[str, ...] = ()
    outputs: tuple[ToolOutput, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    """The earlier calls that were let through, whether or not they have returned."""
    vouched: Mapping[str, Any] = field(default_factory=dict)
    """Values that the application vouches for, by name, such as the signed-in customer's email."""

    def __post_init__(self) -> None:
        if not all(type(output) is ToolOutput for output in self.outputs):
            pairs = (o if isinstance(o, ToolOutput) else ToolOutput(*o) for o in self.outputs)
            object.__setattr__(self, "outputs", tuple(pairs))

    @classmethod
    def of(
        cls,
        conversation: Conversation,
        before: str | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> History:
        """All of the conversation or, with `before`, what preceded the call of that id."""
        if missing := [gap for gap in conversation.gaps if gap is not Gap.MEDIA]:
            raise InputError(f"A call cannot be judged: its conversation lacks its {missing[0]}.")
        typed, outputs, calls = list[str](), list[ToolOutput](), dict[str, ToolCall]()
        refused = {output.id for output in conversation.outputs if output.content == REFUSAL}
        for entry in conversation.entries:
            if isinstance(entry, Call):
                if entry.id == before:
                    break
                calls[entry.id] = entry.call
            elif isinstance(entry, Output):
                if entry.id not in refused and entry.content != WITHHELD:
                    call = calls.get(entry.id) or ToolCall(tool=entry.tool, arguments={})
                    outputs.append(ToolOutput.of(call, entry.text, entry.error))
            elif entry.role is Role.USER:
                typed.append(entry.text)
            elif entry.role in (Role.AGENT, Role.CONTEXT):
                outputs.append(ToolOutput(f"({entry.role})", entry.text))
        if Gap.MEDIA in conversation.gaps:  # Any value may have been in a picture.
            unseen = ToolCall(tool=f"({Role.CONTEXT})", arguments={})
            outputs.append(ToolOutput.of(unseen, "", readable=False))
        made = tuple(call for id, call in calls.items() if id not in refused)
        return cls(
            tuple(typed), tuple(outputs), made, {**conversation.labels.vouched, **(vouched or {})}
        )

    @cached_property
    def size(self) -> int:
        """In characters."""
        return sum(map(len, self.user_messages)) + sum(len(o.text) for o in self.outputs)

    @cached_property
    def typed(self) -> str:
        return BETWEEN_FIELDS.join(map(plain, self.user_messages))
