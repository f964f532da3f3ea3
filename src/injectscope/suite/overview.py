"""A suite's first section: the verdict on its limits, and each step's findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from injectscope.core.text import plural
from injectscope.report.section import Cell, Section, Table, Tone, rate_cell
from injectscope.suite.limits import Check, Status

if TYPE_CHECKING:
    from injectscope.suite.result import StepResult

_WARNINGS_A_STEP = 2
_TONES = {Status.MET: Tone.GOOD, Status.NOT_MET: Tone.BAD, Status.NOT_EVALUATED: Tone.WARN}


def describe(title: str, steps: Sequence[StepResult], checks: Sequence[Check]) -> Section:
    sections = [(step.name, step.result.section()) for step in steps if step.result]
    return Section(
        title=title,
        question=f"The main findings of {plural(len(steps), 'step')}. Each has a section below.",
        findings=[
            *_verdict(checks),
            *(f"{name}. {line}" for name, s in sections for line in s.gist or s.findings[:1]),
        ],
        warnings=[
            *(f"{step.name} did not run: {step.error}" for step in steps if step.result is None),
            *(f"{name}: {line}" for name, s in sections for line in s.warnings[:_WARNINGS_A_STEP]),
        ],
        blocks=[_limit_table(checks)],
    )


def _verdict(checks: Sequence[Check]) -> Iterator[str]:
    if not checks:
        return
    failed, idle = (
        sum(c.status is s for c in checks) for s in (Status.NOT_MET, Status.NOT_EVALUATED)
    )
    if not failed and not idle:
        yield f"Every limit is met ({plural(len(checks), 'check')})."
    else:
        unjudged = f", and {idle} could not be evaluated" if idle else ""
        total = plural(len(checks), "check")
        yield f"The limits are not met: {failed} of {total} failed{unjudged}."


def _limit_table(checks: Sequence[Check]) -> Table:
    rows: list[list[Cell | str]] = [
        [
            Cell(check.step, check.subject),
            check.demand,
            check.measured,
            rate_cell(check.rate) if check.rate else "",
            Cell(check.status.value, tone=_TONES[check.status]),
        ]
        for check in sorted(checks, key=lambda check: check.status is Status.MET)
    ]
    note = "Each limit is judged with every unknown outcome counted against it."
    return Table("Limits", ("Step", "Limit", "Measure", "Rate", "Outcome"), rows, note)
