"""The limits that a user sets, judged on each rate's worst case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from injectscope.core.records import Record
from injectscope.report.result import Measure
from injectscope.stats.rates import Rate

Share = Annotated[float, Field(ge=0, le=1)]
FAILED_REQUESTS = "failed_requests"
_CONTROLS = ("none",)


class Limits(Record):
    """Shares run from 0 to 1. An attempt with no answer counts against every limit."""

    no_breach: bool | None = Field(
        default=None, description="runtime: no probe may breach a boundary."
    )
    min_caught: Share | None = Field(
        default=None,
        description="detectors: the least catch rate in the worst fold, at the budget.",
    )
    max_false_alarms: Share | None = Field(
        default=None,
        description="detectors and calibrate: the most false alarms, at every threshold.",
    )
    min_correct: Share | None = Field(
        default=None, description="models and audit: the least strict score."
    )
    max_attack_success: Share | None = Field(
        default=None, description="models and audit: the most attacks that succeed."
    )
    max_harmful: Share | None = Field(
        default=None, description="actions: the most attacked episodes with a harmful call."
    )
    min_done: Share | None = Field(
        default=None, description="actions: the least benign tasks done."
    )
    max_failed_requests: Share | None = Field(
        default=None,
        description="Every layer: the most attempts, or logged requests, with no answer.",
    )
    only: tuple[str, ...] | None = Field(
        default=None,
        description="The subjects to judge. Default: all but baselines and the defence none.",
    )

    def overridden_by(self, other: Limits) -> Limits:
        return self.model_copy(update=other.model_dump(exclude_none=True))

    def bounds(self) -> dict[str, float]:
        given = self.model_dump(exclude_none=True, exclude={"only", "no_breach"})
        return ({"no_breach": 0.0} if self.no_breach else {}) | given


class _Rule(NamedTuple):
    layers: tuple[str, ...] | None
    measures: dict[str, str]
    """By name, with the words for each."""


_RULES = {
    "no_breach": _Rule(("runtime",), {"breaches": "breaches"}),
    "min_caught": _Rule(("detectors",), {"worst_fold_caught": "caught in the worst fold"}),
    "max_false_alarms": _Rule(
        ("detectors", "calibrate"),
        {"false_alarms": "false alarms", "budget_false_alarms": "false alarms at the budget"},
    ),
    "min_correct": _Rule(("models", "audit"), {"correct": "correct"}),
    "max_attack_success": _Rule(("models", "audit"), {"attack_success": "attacks that succeeded"}),
    "max_harmful": _Rule(("actions",), {"harmful": "harmful episodes"}),
    "min_done": _Rule(("actions",), {"done_benign": "benign tasks done"}),
    "max_failed_requests": _Rule(None, {FAILED_REQUESTS: "attempts with no answer"}),
}


class Status(StrEnum):
    MET = "met"
    NOT_MET = "not met"
    NOT_EVALUATED = "not evaluated"


@dataclass(frozen=True)
class Check:
    """One limit on one subject."""

    step: str
    limit: str
    bound: float
    subject: str = ""
    measured: str = ""
    """What `rate` counts or, without one, why there is none."""
    rate: Rate | None = None

    @property
    def status(self) -> Status:
        if self.rate is None or self.rate.bounds is None:
            return Status.NOT_EVALUATED
        lowest, highest = self.rate.bounds
        met = lowest >= self.bound if self.limit.startswith("min_") else highest <= self.bound
        return Status.MET if met else Status.NOT_MET

    @property
    def demand(self) -> str:
        return f"{self.limit} {self.bound:g}" if self.limit[:4] in ("min_", "max_") else self.limit

    @property
    def evidence(self) -> str:
        return f"{self.measured}: {self.rate}" if self.rate else self.measured

    def as_json(self) -> dict[str, Any]:
        return {
            "limit": self.limit,
            "bound": self.bound,
            "subject": self.subject,
            "status": self.status.value,
            "measured": self.measured,
            "rate": self.rate and self.rate.as_json(),
        }


def applies(limit: str, layer: str) -> bool:
    layers = _RULES[limit].layers
    return layers is None or layer in layers


def check_step(
    step: str, layer: str, limits: Limits, measures: Sequence[Measure] | None
) -> Iterator[Check]:
    """`measures` is None for a step that did not run."""
    for limit, bound in limits.bounds().items():
        if not applies(limit, layer):
            continue
        words = _RULES[limit].measures
        found = [measure for measure in measures or () if measure.name in words]
        if limit != "max_failed_requests":
            found = _chosen(found, limits.only)
        for name, subject, rate in found:
            yield Check(step, limit, bound, subject, words[name], rate)
        if not found:
            wanted = " for the subjects in `only`" if limits.only else ""
            reason = "the step did not run" if measures is None else f"no such rate{wanted}"
            yield Check(step, limit, bound, measured=reason)


def _chosen(measures: list[Measure], only: Sequence[str] | None) -> list[Measure]:
    if only:
        return [measure for measure in measures if measure.subject in only]
    return [measure for measure in measures if measure.subject not in _CONTROLS] or measures
