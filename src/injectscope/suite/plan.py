"""A suite's limits and steps, and what became of each."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, create_model, field_validator

from injectscope.core.records import Record
from injectscope.core.text import excerpt, listing
from injectscope.report.result import FAILED_REQUESTS, Headline, Result
from injectscope.report.section import Section, Takeaway
from injectscope.runs.folder import BASE_FOLDER, RunFolder
from injectscope.stats.figures import Figure
from injectscope.stats.rates import Rate
from injectscope.suite.layers import LAYERS, Layer, limits_of

Share = Annotated[float, Field(ge=0, le=1)]


class Limits(Record, extra="allow"):
    """Bounds by name, as a run stores them. What a user gives is checked by `limits_model`."""

    only: tuple[str, ...] | None = Field(
        default=None,
        description="The subjects to judge. Default: all but baselines and the defence none.",
    )

    def overridden_by(self, other: Limits) -> Limits:
        return Limits(**self.model_dump() | other.model_dump(exclude_none=True))

    def bounds(self) -> dict[str, float]:
        given = self.model_dump(exclude_none=True, exclude={"only"})
        return {name: 0.0 if b is True else b for name, b in given.items() if b is not False}


def limits_model() -> type[Limits]:
    """With a field for each limit of each layer."""
    fields: dict[str, Any] = {}
    for name, limit in limits_of(*LAYERS.values()).items():
        layers = [n for n, layer in LAYERS.items() if limit in layer.limits and layer.in_suites]
        description = f"{listing(layers) or 'Every layer'}: {limit.description}."
        kind = bool if limit.is_switch else NonNegativeInt if limit.is_count else Share
        fields[name] = kind | None, Field(None, description=description)
    return create_model(
        "Limits",
        __base__=Limits,
        __doc__="Shares run from 0 to 1. An attempt with no answer counts against every limit.",
        __cls_kwargs__={"extra": "forbid"},
        **fields,
    )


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
    figure: Figure | None = None
    count: int | None = None
    """In the place of a figure, for a limit on a number."""

    def __repr__(self) -> str:
        about = f"{self.step}: {self.subject}" if self.subject else self.step
        return f"<Check {self.demand} on {about}: {self.status}; {self.evidence}>"

    @property
    def rate(self) -> Rate | None:
        return self.figure.rate if self.figure else None

    @property
    def status(self) -> Status:
        if self.count is not None:
            return Status.MET if self.count <= self.bound else Status.NOT_MET
        if self.rate is None or self.rate.bounds is None:
            return Status.NOT_EVALUATED
        lowest, highest = self.rate.bounds
        met = lowest >= self.bound if self.limit.startswith("min_") else highest <= self.bound
        return Status.MET if met else Status.NOT_MET

    @property
    def demand(self) -> str:
        return f"{self.limit} {self.bound:g}" if self.limit[:4] in ("min_", "max_") else self.limit

    @property
    def caveat(self) -> str:
        return self.figure.caveat if self.figure else ""

    @property
    def evidence(self) -> str:
        if self.figure is None:
            return self.measured + ("" if self.count is None else f": {self.count:,}")
        return f"{self.measured}: {self.figure}" + (f". {self.caveat}" if self.caveat else "")

    def as_json(self) -> dict[str, Any]:
        return {
            "limit": self.limit,
            "bound": self.bound,
            "subject": self.subject,
            "status": self.status.value,
            "measured": self.measured,
            "rate": self.figure and self.figure.as_json(),
            "caveat": self.caveat,
        } | ({} if self.count is None else {"count": self.count})


def check_limits(step: str, layer: Layer, limits: Limits, result: Result | None) -> Iterator[Check]:
    """Those of `limits` that are for this layer. `result` is None for a step that did not run."""
    bounds, words = limits.bounds(), {**layer.measures, FAILED_REQUESTS: "attempts with no answer"}
    judged = [limit for limit in limits_of(layer).values() if limit.name in bounds]
    headlines = [*result.headlines(), *result.failed_requests()] if result and judged else []
    for limit, measures, *_ in judged:
        if counts := [each for each in result.counts() if each.name in measures] if result else []:
            for _, subject, value, counted in counts:
                yield Check(step, limit, bounds[limit], subject, counted, count=value)
            continue
        bound, found = bounds[limit], [each for each in headlines if each.name in measures]
        if FAILED_REQUESTS not in measures:
            found = _chosen(found, layer, limits)
        for name, subject, figure in found:
            yield Check(step, limit, bound, subject, words[name], figure)
        if result is None:
            yield Check(step, limit, bound, measured="the step did not run")
        elif not found:
            wanted = " for the subjects in `only`" if limits.only else ""
            yield Check(step, limit, bound, measured=f"no such rate{wanted}")
        elif gap := next(result.gaps(), None):
            yield Check(step, limit, bound, measured=f"cases may be missing: {excerpt(gap, 160)}")


def misplaced_limits(step: str, layer: Layer, limits: Limits) -> Iterator[Check]:
    """Limits that were set on this very run, and that it has no figure for."""
    for limit, bound in limits.bounds().items():
        if limit not in limits_of(layer):
            yield Check(step, limit, bound, measured=f"this limit is not for {layer.name}")


def _chosen(headlines: list[Headline], layer: Layer, limits: Limits) -> list[Headline]:
    if limits.only:
        return [each for each in headlines if each.subject in limits.only]
    return [each for each in headlines if each.subject not in layer.controls] or headlines


class SuiteSpec(Record):
    """Each step's own folder holds its spec. Limits are no part of it, and may change freely."""

    layers: tuple[str, ...]


class PlannedStep(Record):
    layer: str
    number: int
    title: str | None
    limits: Limits = Field(default_factory=Limits)
    error: str | None = "The suite stopped before this step had finished."
    bad_input: bool = False

    @field_validator("layer")
    @classmethod
    def _is_a_step(cls, layer: str) -> str:
        if layer not in LAYERS or not LAYERS[layer].in_suites:
            raise ValueError("no such layer")
        return layer

    @property
    def folder(self) -> str:
        """Never made from the user's text."""
        return self.layer if self.number == 1 else f"{self.layer}-{self.number}"


class Plan(Record):
    title: str
    limits: Limits
    overrides: Limits
    steps: tuple[PlannedStep, ...]

    def with_outcome(self, position: int, error: str | None, bad_input: bool = False) -> Plan:
        steps = list(self.steps)
        steps[position] = steps[position].model_copy(
            update={"error": error, "bad_input": bad_input}
        )
        return self.model_copy(update={"steps": tuple(steps)})


@dataclass(frozen=True)
class StepResult:
    name: str
    layer: str
    result: Result | None
    """None where the step did not run, and `error` says why."""
    error: str | None
    bad_input: bool
    checks: list[Check]

    @cached_property
    def section(self) -> Section | None:
        """Under the step's name, and with commands that run from the working folder."""
        if self.result is None:
            return None
        base = RunFolder(self.result.folder).info.facts.get(BASE_FOLDER)
        takeaways = [_run_from(base, each) for each in self.result.section.takeaways]
        return replace(self.result.section, title=self.name, takeaways=takeaways)


def _run_from(folder: str | None, takeaway: Takeaway) -> Takeaway:
    """A step's paths start at the suite file, and so do those in the commands that it suggests."""
    if not (folder and takeaway.command.startswith("injectscope ")):
        return takeaway
    return replace(takeaway, command=f"cd {shlex.quote(folder)} && {takeaway.command}")
