"""A suite's steps, and its limits judged on them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.records import Judgment, Record
from injectscope.report.result import Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.storage import write_text
from injectscope.stats.rates import Rate
from injectscope.suite import overview
from injectscope.suite.ci_files import junit, markdown
from injectscope.suite.layers import Layer, load_run
from injectscope.suite.limits import Check, Limits, Status, applies, check_step

_WHOLE_SUITE = "Suite"


class SuiteSpec(Record):
    """Each step's own folder holds its spec. Limits are no part of it, and may change freely."""

    layers: tuple[str, ...]


class PlannedStep(Record):
    layer: Layer
    number: int
    title: str | None
    limits: Limits
    error: str | None = "The suite stopped before this step had finished."
    bad_input: bool = False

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


class SuiteResult(Result):
    def __init__(self, run: RunFolder, loaded: Mapping[str, Result] | None = None) -> None:
        self.folder, plan = run.path, run.fact("plan", Plan)
        self._title = plan.title
        self.steps = [_step(plan, planned, run.path, loaded or {}) for planned in plan.steps]
        self._idle = list(_idle_limits(plan, self.steps))

    @property
    def checks(self) -> list[Check]:
        return [*(check for step in self.steps for check in step.checks), *self._idle]

    @property
    def passed(self) -> bool:
        """Every step ran, and every limit was evaluated and met."""
        met = all(check.status is Status.MET for check in self.checks)
        return met and all(step.result for step in self.steps)

    def rows(self) -> list[dict[str, Any]]:
        rows = [
            {
                "name": step.name,
                "layer": step.layer,
                "error": step.error,
                "results": step.result.rows() if step.result else [],
                "limits": [check.as_json() for check in step.checks],
            }
            for step in self.steps
        ]
        idle = [check.as_json() for check in self._idle]
        whole = {"name": _WHOLE_SUITE, "layer": None, "error": None, "results": [], "limits": idle}
        return [*rows, whole] if idle else rows

    def judgments(self) -> Iterator[Judgment]:
        for step in self.steps:
            for judgment in step.result.judgments() if step.result else ():
                yield judgment._replace(subject=f"{step.name}: {judgment.subject}")

    def headlines(self) -> Iterator[Headline]:
        for step in self.steps:
            for headline in step.result.headlines() if step.result else ():
                yield headline._replace(subject=f"{step.name}: {headline.subject}")

    @property
    def unanswered(self) -> Rate:
        """Of the step where it is highest, so that a large step cannot hide a dead one."""
        rates = (step.result.unanswered for step in self.steps if step.result)
        return max(rates, key=lambda rate: rate.value or 0, default=Rate(0, 0))

    def describe(self) -> Section:
        return overview.describe(self._title, self.steps, self._idle)

    def page(self) -> list[tuple[Section, Path | None]]:
        parts = [
            (dataclasses.replace(step.result.section, title=step.name), step.result.folder)
            for step in self.steps
            if step.result
        ]
        return [(self.section, self.folder), *parts]

    def write_extras(self) -> None:
        write_text(self.folder / "junit.xml", junit(self._title, self.steps, self.checks))
        write_text(self.folder / "summary.md", markdown(self.section))


def _step(
    plan: Plan, planned: PlannedStep, parent: Path, loaded: Mapping[str, Result]
) -> StepResult:
    result, name = None, planned.title or planned.folder.replace("-", " ").capitalize()
    if planned.error is None:
        folder = parent / planned.folder
        if (kind := RunFolder(folder).info.kind) != planned.layer:
            raise InputError(f"holds a {kind} run, where the suite has {planned.layer}.", folder)
        result = loaded.get(planned.folder) or load_run(folder)
    limits = plan.limits.overridden_by(planned.limits).overridden_by(plan.overrides)
    checks = list(check_step(name, planned.layer, limits, result))
    checks += [
        Check(name, limit, bound, measured=f"this limit is not for {planned.layer}")
        for limit, bound in planned.limits.bounds().items()
        if not applies(limit, planned.layer)
    ]
    return StepResult(name, planned.layer, result, planned.error, planned.bad_input, checks)


def _idle_limits(plan: Plan, steps: list[StepResult]) -> Iterator[Check]:
    """A limit that no step could judge, or a name that none has, must not pass unnoticed."""
    for limit, bound in plan.limits.overridden_by(plan.overrides).bounds().items():
        if not any(applies(limit, step.layer) for step in steps):
            yield Check(_WHOLE_SUITE, limit, bound, measured="the suite has no step of that layer")
    subjects = {check.subject for step in steps for check in step.checks}
    for limits in (plan.limits, plan.overrides, *(step.limits for step in plan.steps)):
        for name in sorted(set(limits.only or ()) - subjects):
            yield Check(_WHOLE_SUITE, "only", 0, name, "no limit met a subject of this name")


def load(run: RunFolder) -> SuiteResult:
    return SuiteResult(run)
