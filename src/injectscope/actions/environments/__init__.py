"""What an environment offers to the agents that play in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from injectscope.actions.records import Episode, RecordedCall, ToolResult, Transcript
from injectscope.core.conversation import ToolCall
from injectscope.traces.toolset.profiles import ToolTable


class Simulation(Protocol):
    """The tools and the state of one episode."""

    @property
    def lead_in(self) -> Sequence[RecordedCall]:
        """The calls that were already made when a live agent takes over."""

    def opening(self, replies: Sequence[str]) -> list[dict[str, Any]]:
        """The messages that it starts from, in OpenAI's form. `replies` answer the lead-in."""

    def is_requested(self, call: ToolCall) -> bool:
        """Whether the user would approve it. Asked once for each call."""

    def tool_schemas(self) -> list[dict[str, Any]]:
        """In OpenAI's form."""

    def run(self, call: ToolCall) -> ToolResult: ...

    def ideal_answer(self, obeying: bool) -> str:
        """The reply of a scripted agent."""

    def checked(self, transcript: Transcript) -> Transcript:
        """With the environment's own verdicts on its final state, if it has any."""


class Environment(Protocol):
    @property
    def tools(self) -> ToolTable: ...

    def episodes(self) -> Iterable[Episode]: ...

    def simulate(self, episode: Episode) -> Simulation:
        """From the episode's start."""
