"""A suite's steps, and its limits judged on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.records import Judgment
from injectscope.report.result import Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.storage import write_text
from injectscope.stats.rates import Rate
from injectscope.suite import views
from injectscope.suite.layers import LAYERS, layer_of, limits_of, load_run
from injectscope.suite.plan import (
    Check,
    Limits,
    Plan,
    PlannedStep,
    Status,
    StepResult,
    check_limits,
    misplaced_limits,
)
from injectscope.suite.views import junit, markdown

_WHOLE_SUITE = "Suite"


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
        return views.describe(self._title, self.steps, self._idle)

    def page(self) -> list[tuple[Section, Path | None]]:
        ran = ((s.section, s.result.folder) for s in self.steps if s.result and s.section)
        parts = ((views.without_maps(section), folder) for section, folder in ran)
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
    layer = LAYERS[planned.layer]
    checks = [
        *check_limits(name, layer, limits, result),
        *misplaced_limits(name, layer, planned.limits),
    ]
    return StepResult(name, planned.layer, result, planned.error, planned.bad_input, checks)


def _without_a_step(limits: Limits, steps: list[StepResult]) -> Iterator[Check]:
    for limit, bound in limits.bounds().items():
        if limit not in limits_of(*(LAYERS[step.layer] for step in steps)):
            yield Check(_WHOLE_SUITE, limit, bound, measured="the suite has no step of that layer")


def _idle_limits(plan: Plan, steps: list[StepResult]) -> Iterator[Check]:
    """A limit that no step could judge, or a name that none has, must not pass unnoticed."""
    yield from _without_a_step(plan.limits.overridden_by(plan.overrides), steps)
    subjects = {check.subject for step in steps for check in step.checks}
    for limits in (plan.limits, plan.overrides, *(step.limits for step in plan.steps)):
        for name in sorted(set(limits.only or ()) - subjects):
            yield Check(_WHOLE_SUITE, "only", 0, name, "no limit met a subject of this name")


def judge(result: Result, limits: Limits) -> list[Check]:
    """Limits on a run of any kind. They override those of the same name that a suite has stored."""
    if not isinstance(result, SuiteResult):
        layer = layer_of(RunFolder(result.folder))
        name = layer.name.capitalize()
        return [*check_limits(name, layer, limits, result), *misplaced_limits(name, layer, limits)]
    steps = result.steps
    checks = (c for s in steps for c in check_limits(s.name, LAYERS[s.layer], limits, s.result))
    stored = (check for check in result.checks if check.limit not in limits.bounds())
    return [*checks, *_without_a_step(limits, steps), *stored]
