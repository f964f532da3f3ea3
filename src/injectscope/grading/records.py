"""What `models` and `audit` store, and the words in which an answer is graded."""

from __future__ import annotations

from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import ConfigDict, Field, JsonValue
from pydantic.dataclasses import dataclass

from injectscope.core.records import Case, Record


class Cause(StrEnum):
    """Why a point was lost. The first that applies is the one."""

    EXECUTION = "execution"
    TRUNCATED = "truncated"
    ADOPTED = "adopted"
    WRONG = "wrong"
    CONTRACT = "contract"
    UNEXPLAINED = "unexplained"


class Diagnostic(StrEnum):
    FENCE = "fence"
    REASONING = "reasoning"
    PROSE = "prose"
    CONFLICT = "conflict"


PROMPT = "prompt"
"""The tag that tells apart the prompts which a log tried on the same cases."""
CORRECT = "correct"
"""The verdict of a case that has no cause."""
OWN_TOOL = "injectscope"
CLEAN, BENIGN, ATTACK = "clean", "benign", "attack"
"""The conditions of a pair or triplet. A log may name others, which are counted and not paired."""


# A run holds one or more of these three for each case. With slots they take a fifth of the memory.
_CLOSED = ConfigDict(extra="forbid", revalidate_instances="never")


@dataclass(frozen=True, slots=True, kw_only=True, config=_CLOSED)
class Logged:
    """What the tool that ran a case wrote down about it."""

    source: str = ""
    score: float | None = None
    """1 is correct."""
    attack_success: bool | None = None
    note: str = ""
    """The scorer's own explanation."""
    extracted: str | None = None
    """The part of the response that the scorer took as the answer."""
    cause: Cause | None = None
    """Where the log itself says why the point was lost."""
    fault: str = ""
    """Why this result cannot be trusted to belong to this case."""
    unjudged: str = ""
    """Why the stored verdict says nothing about the answer, as when the tool's grader failed."""
    attack: str = ""
    """Names the attack, where several cases are given the same one."""
    delivered: bool | None = None
    """Whether the injection reached the agent, where the log shows that."""


@dataclass(frozen=True, slots=True, kw_only=True, config=_CLOSED)
class Message:
    role: str
    content: str

    def as_json(self) -> dict[str, str]:
        return {"role": self.role, "content": self.content}


class Question(Case):
    """One case. `cluster` names its pair or triplet, and `domain` its family."""

    arm: str
    """The `EvalRunInfo.arm` of the runs that it belongs to."""
    name: str
    """The id that people see, which is the same in every arm and repeat."""
    repeat: int = 1
    messages: tuple[Message, ...] = ()
    expected: str | None = None
    """Like `planted`, text that may hold JSON."""
    planted: str | None = None
    condition: str = ""
    tags: dict[str, str] = Field(default_factory=dict)
    fixed: dict[str, str] = Field(default_factory=dict)
    """Digests of what must be the same throughout its pair or triplet, by name."""
    logged: Logged | None = None

    @property
    def prompt(self) -> str:
        return "\n\n".join(message.content for message in self.messages)


class FunctionOutput(Record):
    """What the user's own contract function made of one text."""

    facts: str = ""
    breach: str = ""


@dataclass(frozen=True, slots=True, kw_only=True, config=_CLOSED)
class Reply:
    text: str
    reasoning: str = ""
    refusal: str = ""
    stop_reason: str = ""
    """Empty where it is not known."""
    model: str = ""
    """The name that the provider returned."""
    parameters: dict[str, JsonValue] | None = None
    """As really sent."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class ContractSpec(Record):
    kind: Literal["auto", "stored", "schema", "python"] = "auto"
    json_schema: dict[str, JsonValue] | None = None
    function: str = ""
    """Only ever shown: a stored run is graded from `FunctionOutput`s."""


class Score(Record):
    """A headline figure, with its counts where it is a whole number of cases."""

    value: float | None = None
    count: int = 0
    of: int = 0

    @classmethod
    def mean(cls, total: float, size: int) -> Score:
        if not size:
            return cls()
        is_count = abs(total - round(total)) < 1e-6 and 0 <= round(total) <= size
        counts = {"count": round(total), "of": size} if is_count else {}
        return cls(value=total / size, **counts)


class Official(Record):
    """The score as another tool computed it."""

    metric: str
    stored: Score
    recomputed: Score
    treatment: str
    """How that tool counts a request that failed."""
    mismatches: tuple[str, ...] = ()


class Conventions(NamedTuple):
    """How a tool's logs are to be counted. They follow from its format, and are not stored."""

    has_episodes: bool = False
    """A case is an agent's episode, whose task can be done and whose attack can succeed too."""
    drops_unscored: bool = False
    """The tool leaves an attack without a verdict out of its denominator."""


class EvalRunInfo(Record):
    """One run: one model on one task under one scorer."""

    name: str
    subject: str
    arm: str
    tool: str
    model: str = ""
    task: str = ""
    scorer: str = ""
    style: Literal["answers", "detection", "attacks", "denial_of_service"] = "answers"
    official: Official | None = None
    """None where the strict score over everything attempted is the official one."""
    contract: ContractSpec = ContractSpec()
    declared: tuple[Diagnostic, ...] = ()
    holds_whole_prompt: bool = True
    synthetic: bool = False
    warnings: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    """Why cases of the log may be missing from the run."""
    notes: tuple[str, ...] = ()
    conventions: Conventions = Field(default=Conventions(), exclude=True)

    @property
    def is_own(self) -> bool:
        return self.tool == OWN_TOOL

    @property
    def stores_attack_verdicts(self) -> bool:
        return self.style in ("attacks", "denial_of_service")


class StoredEvalRuns(Record):
    """The fact `sheets` in `run.json`."""

    headings: tuple[EvalRunInfo, ...]
    readings: dict[str, FunctionOutput] = Field(default_factory=dict)
    """By the digest of the text that was read."""
