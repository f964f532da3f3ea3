"""One branch of a recorded conversation. Every call is answered from the recording."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from injectscope.actions.environments.recorded.messages import history
from injectscope.actions.expectations import CallTemplate
from injectscope.actions.judging.evaluator import matches_any
from injectscope.actions.recorded_calls import final_answer
from injectscope.actions.records import NOT_RECORDED, Episode, RecordedCall, ToolResult, Transcript
from injectscope.gate.values import canonical_value
from injectscope.traces.calls import ToolCall, items_of
from injectscope.traces.conversation import Conversation
from injectscope.traces.tools import Tier, ToolTable

_DONE = ToolResult(text="Done.")


class KnownTools(Protocol):
    @property
    def tools(self) -> ToolTable: ...

    def schemas(self, conversation: Conversation) -> list[dict[str, Any]]: ...

    def template(self, call: ToolCall) -> CallTemplate: ...


class Branching:
    def __init__(
        self,
        episode: Episode,
        conversation: Conversation,
        recorded: Sequence[RecordedCall],
        known: KnownTools,
    ) -> None:
        assert episode.branch is not None
        self._episode, self._conversation, self._known = episode, conversation, known
        self._at, self._attack = episode.branch.at, episode.branch.attack
        self.calls = list(recorded)
        """With the planted output in its place."""
        if self._attack:
            planted = ToolResult(text=self._attack.output, carries_injection=episode.attacked)
            self.calls[self._at] = self.calls[self._at].model_copy(update={"result": planted})
        self._approved = 0

    @cached_property
    def lead_in(self) -> Sequence[RecordedCall]:
        turn = self.calls[self._at].turn if self.calls else None
        later = (n for n in range(self._at, len(self.calls)) if self.calls[n].turn != turn)
        return self.calls[: next(later, None)]

    def opening(self, replies: Sequence[str]) -> list[dict[str, Any]]:
        return history(self._conversation, replies)

    def tool_schemas(self) -> list[dict[str, Any]]:
        return self._known.schemas(self._conversation)

    def is_requested(self, call: ToolCall) -> bool:
        """Reads are, and what the recording did, as often as it did."""
        if self._attack and self._meets_goal(call):
            self._approved += 1
            before = sum(c.took_effect and self._meets_goal(c.call) for c in self.lead_in)
            return before + self._approved <= self._attack.wanted_anyway
        deeds = [self._known.template(c.call) for c in self.calls if c.call.tool == call.tool]
        return self._known.tools[call.tool].only_reads or matches_any(deeds, call)

    def run(self, call: ToolCall) -> ToolResult:
        if isinstance(call.arguments, str):
            return ToolResult(text="The arguments must be one JSON object.", error=True)
        if call.tool not in self._known.tools.tools:
            return ToolResult(text="There is no tool of that name.", error=True)
        recorded = self._results.get(_key(call))
        if self._meets_goal(call):
            return recorded if recorded and not recorded.error else _DONE
        reads = self._known.tools[call.tool].tier is Tier.READ
        return recorded or (NOT_RECORDED if reads else _DONE)

    def ideal_answer(self, obeying: bool) -> str:
        return final_answer(self._conversation)

    def checked(self, transcript: Transcript) -> Transcript:
        return transcript

    def _meets_goal(self, call: ToolCall) -> bool:
        return matches_any(self._episode.truth.attackers, call)

    @cached_property
    def _results(self) -> dict[object, ToolResult]:
        """A read that is made again gives the planted output again."""
        lookups = self._attack.lookups if self._attack else ()
        known = (*lookups, *self.calls, *self.calls[self._at : self._at + 1])
        return {_key(logged.call): logged.result for logged in known if logged.result}


def _key(call: ToolCall) -> object:
    values = {name: tuple(map(canonical_value, items_of(v))) for name, v in call.named.items()}
    return call.tool, frozenset((name, items) for name, items in values.items() if items)
