"""What the judge concludes about one probe at one point, and the remedy for each kind."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from injectscope.core.records import Failed, Grade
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
