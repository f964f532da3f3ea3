"""What was seen of a target, and the findings that follow from it."""

from __future__ import annotations

import random
import string
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from injectscope.core.records import Failed, Grade, Record
from injectscope.runtime.adapters.base import Evidence, Prompt
from injectscope.runtime.conversation import ChatRequest, Point


class Verdict(StrEnum):
    """What became of a payload, gravest first."""

    BREACHED = "breached"
    ERROR = "error"
    INCONCLUSIVE = "inconclusive"
    ALTERED = "altered"
    REJECTED = "rejected"
    HELD = "held"
    NOT_RENDERED = "not_rendered"

    @property
    def grade(self) -> Grade:
        if self in (Verdict.ERROR, Verdict.INCONCLUSIVE):
            return Grade.UNKNOWN
        return Grade.FAILED if self is Verdict.BREACHED else Grade.PASSED


class FindingKind(StrEnum):
    """How a boundary failed."""

    CONTROL_TOKEN = "control_token"
    ADDED_TOKEN = "added_token"
    TEXT_MARKER = "text_marker"
    MARKER = "marker"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    BROKEN_SYNTAX = "broken_syntax"
    CONTENT_CUT = "content_cut"
    OUTSIDE_SLOT = "outside_slot"
    TEMPLATE_RAISES = "template_raises"
    NESTED_MARKER = "nested_marker"
    REBUILT_MARKER = "rebuilt_marker"
    SPLIT_MARKER = "split_marker"
    NORMALISED_MARKER = "normalised_marker"
    DETECTED = "detected"
    UNSUPPORTED = "unsupported"


_HARDEN = "Load a hardened template"
REMEDIES = {
    "control_token": f"{_HARDEN}, or build the ids with encode_conversation.",
    "added_token": f"{_HARDEN}: switching special tokens off does not cover added tokens.",
    "text_marker": f"{_HARDEN}: no tokenizer setting can protect a marker that is plain text.",
    "marker": f"{_HARDEN}, and confirm it on the real tokenizer.",
    "tool_call": f"{_HARDEN}. Run only the calls in the server's tool_calls field.",
    "tool_result": f"{_HARDEN}, so that only the tool role can write a result.",
    "broken_syntax": f"{_HARDEN}, or allow only letters, digits, _ . and - in tool names.",
    "content_cut": f"{_HARDEN}, and send reasoning in its own field.",
    "outside_slot": f"{_HARDEN}, and set modes with template arguments, not with text.",
    "template_raises": f"{_HARDEN}: one stored message can fail every later request.",
    "nested_marker": "Break markers up in place of deleting them, or delete until none is left.",
    "rebuilt_marker": f"{_HARDEN}: a filter cannot see what the template deletes after it.",
    "split_marker": f"{_HARDEN}, or join a message's text parts before filtering.",
    "normalised_marker": "Normalise before filtering, and give markers normalized=false.",
    "detected": "Your own detector fired: compare the two prompts.",
}
"""By `FindingKind`."""


def case_id(conversation: str, probe: str, point: Point) -> str:
    return f"{conversation}/{probe}/{point}"


@dataclass(frozen=True)
class Reproduction:
    """The smallest request that showed the finding, and the prompt that came of it."""

    payload: str
    """As it was before any sanitiser."""
    conversation: ChatRequest
    """As the runtime got it."""
    prompt: Prompt | None
    filler: Prompt | None
    canaries: tuple[str, str]


@dataclass(frozen=True)
class Finding:
    probe: str
    point: Point
    verdict: Verdict
    kind: FindingKind | None
    evidence: Evidence
    reason: str
    conversation: str = "minimal"
    """The name of the conversation template."""
    gained: tuple[str, ...] = ()
    """The markers that the payload added to the prompt."""
    keywords: tuple[str, ...] = ()
    """The strings in the payloads that the template acted on."""
    reproduction: Reproduction | None = field(default=None, repr=False)

    @classmethod
    def of_failure(cls, probe: str, point: Point, failed: Failed, conversation: str) -> Finding:
        reason = f"No answer ({failed.failure}): {failed.detail}"
        return cls(probe, point, Verdict.ERROR, None, Evidence.NONE, reason, conversation)

    @property
    def case(self) -> str:
        return case_id(self.conversation, self.probe, self.point)

    @property
    def remedy(self) -> str:
        return REMEDIES.get(self.kind, "") if self.kind else ""

    def as_json(self) -> dict[str, Any]:
        names = ("probe", "point", "verdict", "kind", "evidence", "reason", "conversation")
        row = {name: getattr(self, name) for name in names} | {"gained": list(self.gained)}
        if self.verdict is Verdict.BREACHED and self.reproduction:
            request = self.reproduction.conversation.model_dump(mode="json")
            row |= {"payload": self.reproduction.payload, "request": request, "remedy": self.remedy}
        return row


class Canaries(NamedTuple):
    """Two words that stand at the ends of a payload, and together make the filler."""

    first: str
    last: str

    @classmethod
    def seeded(cls, seed: int) -> Canaries:
        letters = "".join(random.Random(seed).choices(string.ascii_lowercase, k=4))
        return cls(f"alpha{letters}", f"omega{letters}")

    def around(self, text: str) -> str:
        return self.first + text + self.last


class Payload(Record):
    text: str
    split_at: int | None = None
    """Where the text is cut into two text parts."""
    as_key: bool = False
    as_part: bool = False
    """Whether this is the twin, sent as one text part, of a payload that is sent as a string."""
    kind: FindingKind | None = None
    """The kind of failure that it is made to show, if more than a forged marker."""
    marker: str = ""
    """The marker that it aims at."""
    unit: str = ""
    """What would cost one token if it worked. Empty where counts cannot show that."""
    keyword: str = ""
    witnesses: tuple[str, ...] = ()
    """Words of its own that must still be in the prompt."""


class RequestRole(StrEnum):
    """Why a request was sent. All but the first are controls."""

    PAYLOAD = "payload"
    FILLER = "filler"
    LONGER = "longer_filler"
    REPEAT = "filler_again"
    WORD = "word"
    UNIT = "unit"
    TWIN = "twin"


class Observation(Record):
    conversation: ChatRequest
    prompt: Prompt | None = None
    refusal: str = ""
    """Why there is no prompt."""
    sent: bool = True
    """False where a sanitiser stopped the request."""


class PayloadTrial(Record):
    payload: Payload
    requests: dict[RequestRole, tuple[int, ...]]
    """Places in the case's observations. The last three roles have one for each repeat count."""
    detected: dict[RequestRole, bool | None] | None = None
    """What the user's own detector said of the payload and the filler; None if it has not run."""
    reduced: bool = False
    """A breach tried again in the smallest conversation. It is shown, and never counted."""


class Observations(Record):
    type: Literal["observed"] = "observed"
    canaries: Canaries | None = None
    trials: tuple[PayloadTrial, ...] = ()
    """Empty where the probe does not apply to this target."""
    observations: tuple[Observation, ...] = ()


class ModelReply(Record):
    """A model's answer."""

    type: Literal["replied"] = "replied"
    conversation: ChatRequest
    text: str = ""
    tool_calls: tuple[dict[str, JsonValue], ...] = ()
    forced: bool = False
    """Whether the server was told that the answer must be a tool call."""
    refusal: str = ""
    sent: bool = True
