"""What is known of one tool that acts, while its rules are drafted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from injectscope.gate.drafting.evidence import SeenCall
from injectscope.gate.drafting.field_names import FieldNames
from injectscope.gate.drafting.purposes import Parameter, is_costly
from injectscope.gate.drafting.strictness import Run, Strictness, Threshold
from injectscope.traces.toolset.profiles import ToolProfile

NOT_TYPED = {"origin": ["tool", "unknown"]}


class DraftedRule(NamedTuple):
    rule: dict[str, Any]
    """As a policy file has it. Empty for a comment alone."""
    comments: list[str]


class NotedFlow(NamedTuple):
    """A flow that the user should know of. It names places, and holds no value."""

    tool: str
    argument: str
    source: str
    calls: int
    of: int
    conversations: tuple[str, ...]
    """The ids of the first few."""


@dataclass
class ToolDraft:
    """It gathers the flows to note while its rules are written."""

    tool: ToolProfile
    parameters: Sequence[Parameter]
    calls: Sequence[SeenCall]
    counts: Mapping[Run, Decimal]
    """How often each conversation that used the tool called it."""
    threshold: Threshold
    names: FieldNames
    tools: Mapping[str, ToolProfile]
    is_constant: Callable[[str], bool]
    open_flows: list[NotedFlow] = field(default_factory=list)
    held_back: list[NotedFlow] = field(default_factory=list)

    @functools.cached_property
    def tasks(self) -> int:
        return len({call.run.task for call in self.calls})

    @property
    def is_costly(self) -> bool:
        return is_costly(self.tool)

    @property
    def strictness(self) -> Strictness:
        return self.threshold.strictness

    def ask(
        self, about: str, reason: str, when: dict[str, Any] | None = None, **others: Any
    ) -> dict[str, Any]:
        id = self.tool.name + (about if about.startswith("/") else f".{about}")
        tests = {"when": when} if when else others
        return {"id": id, "tool": self.tool.name, **tests, "action": "ask", "reason": reason}

    def noted(self, argument: str, source: str, calls: Sequence[SeenCall]) -> NotedFlow:
        ids = tuple(dict.fromkeys(call.conversation.id for call in calls))[:3]
        return NotedFlow(self.tool.name, argument, source, len(calls), len(self.calls), ids)
