"""A suite's first section: the verdict on its limits, and each step's findings and figures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from injectscope.core.text import listing, plural
from injectscope.report.result import Result
from injectscope.report.section import Cell, Row, Section, Sentence, Table, Tone, as_cell
from injectscope.suite.layers import LAYERS
from injectscope.suite.limits import Check, Status
from injectscope.suite.plan import StepResult

_WARNINGS_A_STEP = 2
_SUBJECTS_A_STEP = 12
_TONES = {Status.MET: Tone.GOOD, Status.NOT_MET: Tone.BAD, Status.NOT_EVALUATED: Tone.WARN}


def describe(title: str, steps: Sequence[StepResult], idle: Sequence[Check]) -> Section:
    """`idle` holds the limits that no step could judge."""
    ran = [(step, step.result) for step in steps if step.result]
    parts = {id(step): part for part, (step, _) in enumerate(ran, 1)}
    checks = [(check, parts.get(id(step))) for step in steps for check in step.checks]
    checks += [(check, None) for check in idle]
    return Section(
        title=title,
        question=f"The main findings of {plural(len(steps), 'step')}. Each has a section below.",
        findings=[
            *_verdict(steps, [check for check, _ in checks]),
            *(_gist(step, parts.get(id(step))) for step in steps),
        ],
        warnings=list(_warnings([(step.name, result.section) for step, result in ran])),
        blocks=[
            _limit_table(checks),
            *(_figures(step, result, parts[id(step)]) for step, result in ran),
        ],
    )


def describe_checks(checks: Sequence[Check]) -> Section:
    """The verdict on limits that were given as flags."""
    table = _limit_table([(check, None) for check in checks])
    return Section("Limits", "", list(_verdict((), checks)), blocks=[table])


def _verdict(steps: Sequence[StepResult], checks: Sequence[Check]) -> Iterator[Sentence]:
    failed, idle = (
        sum(c.status is s for c in checks) for s in (Status.NOT_MET, Status.NOT_EVALUATED)
    )
    total, missing = plural(len(checks), "check"), sum(step.result is None for step in steps)
    unrun = f"{plural(missing, 'step')} did not run." if missing else ""
    if failed or idle:
        unjudged = f", and {idle} could not be evaluated" if idle else ""
        text = f"The limits are not met: {failed} of {total} failed{unjudged}. {unrun}"
        yield Sentence(text.strip(), tone=Tone.BAD)
    elif missing:
        yield Sentence(f"The suite is incomplete: {unrun}", tone=Tone.BAD)
    elif checks:
        yield Sentence(f"Every limit is met ({total}).", tone=Tone.GOOD)
    caveats = (f"{c.step}, {c.subject}: {c.caveat}" for c in checks if c.caveat)
    yield from (Sentence(caveat, tone=Tone.WARN) for caveat in dict.fromkeys(caveats))


def _gist(step: StepResult, part: int | None) -> Sentence:
    if step.result is None:
        return Sentence(f"It did not run. {step.error}", lead=step.name)
    section = step.result.section
    whole = Sentence.of(*(section.gist or section.findings[:1]), between="\n")
    return Sentence(whole.text, whole.figures, step.name, part=part)


def _warnings(sections: Sequence[tuple[str, Section]]) -> Iterator[str]:
    """The first few of each step, and one that several steps share only once."""
    steps_of: dict[str, list[str]] = {}
    for name, section in sections:
        for warning in section.warnings[:_WARNINGS_A_STEP]:
            steps_of.setdefault(warning, []).append(name)
    yield from (f"{listing(names)}: {warning}" for warning, names in steps_of.items())
    if more := [name for name, section in sections if section.warnings[_WARNINGS_A_STEP:]]:
        yield f"More warnings stand under {listing(more)} in the report."


def _figures(step: StepResult, result: Result, part: int) -> Table:
    by_subject: dict[str, dict[str, Cell]] = {}
    for name, subject, figure in result.headlines():
        by_subject.setdefault(subject, {})[name] = replace(as_cell(figure), part=part)
    layer = LAYERS[step.layer]
    names = [name for name in layer.measures if any(name in row for row in by_subject.values())]
    rows: list[Row] = [
        [subject, *(figures.get(name, "") for name in names)]
        for subject, figures in list(by_subject.items())[:_SUBJECTS_A_STEP]
    ]
    headings = [layer.subject, *(layer.measures[n].capitalize() for n in names)]
    unlisted = len(by_subject) - len(rows)
    note = f"The step's own section has {unlisted:,} more." if unlisted else ""
    return Table(step.name, headings, rows, note, in_terminal=False, leads=True)


def _limit_table(checks: Sequence[tuple[Check, int | None]]) -> Table:
    rows: list[Row] = [
        [
            Cell(check.step, check.subject),
            check.demand,
            check.measured,
            replace(as_cell(check.figure), part=part, tone=Tone.PLAIN) if check.figure else "",
            Cell(check.status.value, tone=_TONES[check.status]),
        ]
        for check, part in sorted(checks, key=lambda pair: pair[0].status is Status.MET)
    ]
    note = "Each limit is judged with every unknown outcome counted against it."
    return Table("Limits", ("Step", "Limit", "Measure", "Rate", "Outcome"), rows, note, leads=True)
