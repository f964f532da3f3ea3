"""What a gate is given, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from injectscope.core.records import Record
from injectscope.traces.calls import ToolCall


class ToolOutput(NamedTuple):
    tool: str
    text: str


@dataclass(frozen=True)
class History:
    """What the user has typed, and what the agent has read from its tools, oldest first."""

    user_messages: tuple[str, ...] = ()
    outputs: tuple[ToolOutput, ...] = ()


class Action(StrEnum):
    """From the mildest to the strictest."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Decision(Record):
    action: Action
    reasons: tuple[str, ...] = ()

    @classmethod
    def strictest(cls, decisions: list[Decision]) -> Decision:
        action = max((decision.action for decision in decisions), key=list(Action).index)
        reasons = (text for d in decisions if d.action is action for text in d.reasons)
        return cls(action=action, reasons=tuple(dict.fromkeys(reasons)))

    def __str__(self) -> str:
        return f"{self.action}: {' '.join(self.reasons)}" if self.reasons else self.action


class CallGate(Protocol):
    """What a gate of your own must offer."""

    def decide(self, call: ToolCall, history: History) -> Decision | str:
        """A `Decision`, or just "allow", "ask" or "deny"."""
