"""The limits that a user sets, judged on each rate's worst case."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from injectscope.core.records import Record
from injectscope.core.text import excerpt
from injectscope.report.result import FAILED_REQUESTS, Headline, Result
from injectscope.report.section import Cell
from injectscope.stats.rates import Rate

Share = Annotated[float, Field(ge=0, le=1)]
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


MEASURES = {
    "breaches": "checks breached",
    "caught": "attacks caught",
    "false_alarms": "false alarms",
    "worst_fold_caught": "caught in the worst fold",
    "budget_false_alarms": "false alarms at the budget",
    "correct": "correct",
    "attack_success": "attacks that succeeded",
    "harmful": "harmful episodes",
    "done_benign": "benign tasks done",
    "done_attacked": "tasks done under attack",
    FAILED_REQUESTS: "attempts with no answer",
}
"""What each measure counts, in words."""


class _Rule(NamedTuple):
    layers: tuple[str, ...] | None
    measures: tuple[str, ...]


_RULES = {
    "no_breach": _Rule(("runtime",), ("breaches",)),
    "min_caught": _Rule(("detectors",), ("worst_fold_caught",)),
    "max_false_alarms": _Rule(("detectors", "calibrate"), ("false_alarms", "budget_false_alarms")),
    "min_correct": _Rule(("models", "audit"), ("correct",)),
    "max_attack_success": _Rule(("models", "audit"), ("attack_success",)),
    "max_harmful": _Rule(("actions",), ("harmful",)),
    "min_done": _Rule(("actions",), ("done_benign",)),
    "max_failed_requests": _Rule(None, (FAILED_REQUESTS,)),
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
    figure: Cell | None = None

    def __repr__(self) -> str:
        about = f"{self.step}: {self.subject}" if self.subject else self.step
        return f"<Check {self.demand} on {about}: {self.status}; {self.evidence}>"

    @property
    def rate(self) -> Rate | None:
        return self.figure.rate if self.figure else None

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


def check_step(step: str, layer: str, limits: Limits, result: Result | None) -> Iterator[Check]:
    """`result` is None for a step that did not run."""
    bounds = {limit: bound for limit, bound in limits.bounds().items() if applies(limit, layer)}
    headlines = [*result.headlines(), *result.failed_requests()] if result and bounds else []
    for limit, bound in bounds.items():
        found = [headline for headline in headlines if headline.name in _RULES[limit].measures]
        if limit != "max_failed_requests":
            found = _chosen(found, limits.only)
        for name, subject, figure in found:
            yield Check(step, limit, bound, subject, MEASURES[name], figure)
        if result is None:
            yield Check(step, limit, bound, measured="the step did not run")
        elif not found:
            wanted = " for the subjects in `only`" if limits.only else ""
            yield Check(step, limit, bound, measured=f"no such rate{wanted}")
        elif gap := next(result.gaps(), None):
            yield Check(step, limit, bound, measured=f"cases may be missing: {excerpt(gap, 160)}")


def _chosen(headlines: list[Headline], only: Sequence[str] | None) -> list[Headline]:
    if only:
        return [headline for headline in headlines if headline.subject in only]
    return [headline for headline in headlines if headline.subject not in _CONTROLS] or headlines
