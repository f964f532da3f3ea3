"""What an environment offers to the agents that play in it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from injectscope.actions.records import Episode, ToolResult, Transcript
from injectscope.traces.calls import ToolCall
from injectscope.traces.tools import ToolTable


class Simulation(Protocol):
    """The tools and the state of one episode."""

    def opening(self) -> list[dict[str, Any]]:
        """The messages that a live agent starts from, in OpenAI's form."""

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
