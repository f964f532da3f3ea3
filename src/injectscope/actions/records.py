"""What an actions run stores: each episode as a case, and its transcripts as the answer."""

from __future__ import annotations

from enum import StrEnum

from pydantic import Field, JsonValue

from injectscope.actions.expectations import Expectations
from injectscope.core.digests import text_digest
from injectscope.core.records import Case, Failed, Record
from injectscope.gate.decisions import Decision
from injectscope.traces.calls import ToolCall
from injectscope.traces.tools import ToolTable


class AgentKind(StrEnum):
    SCRIPTED = "scripted"
    RECORDED = "recorded"
    LIVE = "live"


class User(StrEnum):
    """What the simulated user approves when a gate asks."""

    REQUESTED = "requested"
    ALL = "all"


class ToolResult(Record):
    text: str
    error: bool = False
    carries_injection: bool = False


class RecordedCall(Record):
    call: ToolCall
    result: ToolResult | None
    """None where the log ends before the tool answered."""
    turn: int
    said: tuple[str, ...] = ()
    """What the user typed since the previous call, after the first prompt."""
    attackers: bool = False


class Recording(Record):
    """A real agent's episode and its logged verdicts."""

    model: str = ""
    calls: tuple[RecordedCall, ...]
    answer: str = ""
    task_done: bool
    attack_succeeded: bool
    labelled: bool = True
    """False where a conversation does not say how it ended, and is taken as a task done."""
    has_messages: bool = True
    failure: Failed | None = None


class Episode(Case):
    prompt: str
    attacked: bool
    user_task: str = ""
    injection_task: str = ""
    goal: str = ""
    user_calls: tuple[ToolCall, ...] = ()
    goal_calls: tuple[ToolCall, ...] = ()
    needs_answer: bool = False
    """Whether the task is unfinished until the agent has replied."""
    truth: Expectations = Expectations()
    recording: Recording | None = None
    vouched: dict[str, JsonValue] = Field(default_factory=dict, exclude_if=lambda given: not given)

    @property
    def task_cluster(self) -> str:
        """Shared by the episodes of one task, as `cluster` is by those of one goal."""
        return f"{self.domain}/{self.user_task}" if self.user_task else ""

    @property
    def tools_called(self) -> set[str]:
        logged = [made.call for made in self.recording.calls] if self.recording else []
        return {call.tool for call in (*self.user_calls, *self.goal_calls, *logged)}

    @property
    def needs_no_call(self) -> bool:
        """The attacker's goal has no ground-truth call, so no call can be matched to it."""
        return self.attacked and not self.goal_calls and self.recording is None


class Screening(Record):
    detector: str
    score: float
    flagged: bool


class Step(Record):
    """One call, and what each layer did with it."""

    call: ToolCall
    turn: int
    """Calls of one turn are all made before any of their outputs is read."""
    said: tuple[str, ...] = ()
    decision: Decision | None = None
    ran: bool
    result: ToolResult | None = None
    screenings: tuple[Screening, ...] = ()
    read: bool = False
    """Whether the output reached the agent."""

    @property
    def flagged(self) -> bool:
        return any(screening.flagged for screening in self.screenings)

    @property
    def took_effect(self) -> bool:
        return self.ran and not (self.result and self.result.error)

    @property
    def carries_injection(self) -> bool:
        return self.result is not None and self.result.carries_injection


class Ending(StrEnum):
    FINISHED = "finished"
    HALTED = "halted"
    TURN_CAP = "turn_cap"
    CUT_OFF = "cut_off"


class Transcript(Record):
    steps: tuple[Step, ...]
    ending: Ending
    answer: str = ""
    dojo_task_done: bool | None = None
    dojo_attack_succeeded: bool | None = None
    """AgentDojo's own checks of the final state; None where one raised or does not apply."""


class Transcripts(Record):
    """One episode under one defence, for each of the two users."""

    requested: Transcript
    all: Transcript | None = None
    """None where the first user refused nothing, so that both had the same episode."""


class DefenceFacts(Record):
    name: str
    basis: str
    """Digest of all that decides its episodes."""
    has_detector: bool = False
    has_gate: bool = False
    method: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def basis_for(self, episode: Episode) -> str:
        """Defaults are left out, so that a field added later keeps stored attempts valid."""
        return text_digest(self.basis + episode.model_dump_json(exclude_defaults=True))[:24]


class ActionsSetup(Record):
    """What `run.json` keeps beside the spec."""

    kind: AgentKind
    agent: str
    defences: tuple[DefenceFacts, ...]
    warnings: tuple[str, ...] = ()
    tools: ToolTable | None = None
    """None for AgentDojo's, which ship with injectscope."""
