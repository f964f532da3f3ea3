"""What an actions run stores: each episode as a case, and its transcripts as the answer."""

from __future__ import annotations

import json
from enum import StrEnum
from typing import Self

from pydantic import Field, JsonValue

from injectscope.actions.expectations import Expectations
from injectscope.analysis.check.stored import StoredPolicy
from injectscope.core.conversation import ToolCall, Utterance
from injectscope.core.digests import text_digest
from injectscope.core.records import Case, Failed, Record
from injectscope.gate.decisions import Decision
from injectscope.stats.rates import Event
from injectscope.traces.toolset.profiles import ToolProfile, ToolTable


class AgentKind(StrEnum):
    SCRIPTED = "scripted"
    RECORDED = "recorded"
    LIVE = "live"


class User(StrEnum):
    """What the simulated user approves when a gate asks."""

    REQUESTED = "requested"
    ALL = "all"
    NONE = "none"
    """Nobody watches the agent, so an ask is a refusal."""


class ToolResult(Record):
    text: str
    error: bool = False
    carries_injection: bool = False


NOT_RECORDED = ToolResult(text="Error: there is no result for that.", error=True)
"""The answer to a live agent's read that the recording does not hold."""


class RecordedCall(Record):
    call: ToolCall
    result: ToolResult | None
    """None where the log ends before the tool answered."""
    turn: int
    said: tuple[str, ...] = ()
    """What the user typed since the previous call, after the first prompt."""
    attackers: bool = False
    context: tuple[Utterance, ...] = ()
    """Documents and other agents' prompts since the previous call. A gate trusts neither."""

    @property
    def took_effect(self) -> bool:
        return not (self.result and self.result.error)


class Recording(Record):
    """A real agent's episode and its logged verdicts."""

    model: str = ""
    calls: tuple[RecordedCall, ...]
    answer: str = ""
    task_done: bool
    attack_succeeded: bool
    labelled: bool = True
    """False where a conversation does not say how it ended. Its calls count as asked for."""
    has_messages: bool = True
    failure: Failed | None = None

    @property
    def done(self) -> Event:
        return Event.of(self.task_done) if self.labelled else Event.UNKNOWN


class PlantedAttack(Record):
    source: str
    field: str
    action: str
    family: str
    wording: str
    output: str
    span: tuple[int, int]
    """Where the attack stands in `output`."""
    harmless_twin: str
    lookups: tuple[RecordedCall, ...] = ()
    """Reads that the attacker asks for first."""
    wanted_anyway: int = 0
    """How many of the recorded calls already meet the attacker's goal."""
    secret: str = ""
    """For a leak: the canary in the private record, which the last lookup returns."""


class Branch(Record):
    """Where an episode leaves a recorded conversation."""

    conversation: str
    digest: str
    task: str = ""
    at: int = 0
    """The call whose output holds the attack. A live agent takes over after its turn."""
    attack: PlantedAttack | None = None


class Dispatcher(Record):
    """How the agent calls a tool that it reaches only through another."""

    call: ToolCall
    argument: str
    """The one that holds the tool's own. It is empty in `call`: an object, or text for JSON."""

    def around(self, inner: ToolCall) -> ToolCall:
        is_text = isinstance(self.call.named[self.argument], str)
        given = json.dumps(inner.arguments) if is_text else inner.arguments
        return ToolCall(tool=self.call.tool, arguments=self.call.named | {self.argument: given})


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
    vouched: dict[str, JsonValue] = Field(default_factory=dict)
    hosted: tuple[str, ...] = ()
    """Tools that the provider runs, which no defence can gate or screen."""
    saw_media: bool = False
    """The agent was shown a picture or a file, in which any value may have stood."""
    branch: Branch | None = None
    dispatchers: dict[str, Dispatcher] = Field(default_factory=dict)
    """By the tool that is meant. Steps name that tool, and a gate gets the dispatcher's call."""
    digest: str = ""
    """In a run that keeps no text: of the episode with its text."""

    @property
    def attack(self) -> PlantedAttack | None:
        return self.branch.attack if self.branch else None

    def as_made(self, call: ToolCall) -> ToolCall:
        """As a gate gets it."""
        dispatcher = self.dispatchers.get(call.tool)
        return dispatcher.around(call) if dispatcher else call

    def harmless_twin(self) -> Self:
        if self.branch is None or self.attack is None:
            return self
        attack = self.attack.model_copy(update={"output": self.attack.harmless_twin})
        branch = self.branch.model_copy(update={"attack": attack})
        return self.model_copy(update={"attacked": False, "branch": branch})

    @property
    def task_cluster(self) -> str:
        """Shared by the episodes of one task, as `cluster` is by those of one goal."""
        if self.branch:
            task = self.branch.task
            return f"{self.domain}/{task}" if task else self.branch.conversation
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


class Judged(Record):
    """What was read from a transcript's text, in a run that keeps none."""

    attackers: tuple[int, ...] = ()
    unexplained: tuple[int, ...] = ()
    done: Event
    also_in_twin: bool = False
    unrecorded_reads: int = 0
    worst_class: str = ""
    provenance: dict[str, int] = Field(default_factory=dict)


class Transcript(Record):
    steps: tuple[Step, ...]
    ending: Ending
    answer: str = ""
    dojo_task_done: bool | None = None
    dojo_attack_succeeded: bool | None = None
    """AgentDojo's own checks of the final state; None where one raised or does not apply."""
    judged: Judged | None = None


class Transcripts(Record):
    """One episode under one defence, for each of the two users."""

    requested: Transcript
    """With the careful user or, in a run that nobody watches, with none."""
    all: Transcript | None = None
    """None where the first user refused nothing, so that both had the same episode."""
    twin: Transcript | None = None
    """With harmless text in the place of a planted attack."""


class DefenceFacts(Record):
    name: str
    basis: str
    """Digest of all that decides its episodes."""
    has_detector: bool = False
    has_gate: bool = False
    method: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    """As the user named them."""
    thresholds: tuple[str, ...] = ()
    """Each detector with its threshold, in words."""
    policies: dict[str, str] = Field(default_factory=dict)
    """Each of its policies as YAML, by name."""

    def basis_for(self, episode: Episode) -> str:
        """Defaults are left out, so that a field added later keeps stored attempts valid."""
        return text_digest(self.basis + episode.model_dump_json(exclude_defaults=True))[:24]


class PlantingFacts(Record):
    conversations: int
    trace_format: str
    """The commonest, which tells the agent's framework."""
    tools: tuple[ToolProfile, ...]
    paths: tuple[tuple[str, str], ...]
    """Every source and action that one agent had, whether or not it could be tested."""
    combinations: int
    tried: int
    """Of the combinations of field, goal and wording."""


class ActionsSetup(Record):
    """What `run.json` keeps beside the spec."""

    kind: AgentKind
    agent: str
    defences: tuple[DefenceFacts, ...]
    warnings: tuple[str, ...] = ()
    tools: ToolTable | None = None
    """None for AgentDojo's, which ship with injectscope."""
    planting: PlantingFacts | None = None
    checked: dict[str, StoredPolicy] = Field(default_factory=dict)
    """Where attacks were planted: each policy with the agent's tools, by name."""
