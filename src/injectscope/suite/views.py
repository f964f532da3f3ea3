"""A suite's verdict and findings: as its first section, as JUnit and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from xml.etree import ElementTree

from injectscope.core.text import listing, plural, printable
from injectscope.report.result import Result
from injectscope.report.section import (
    Aside,
    Cell,
    PathMap,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
    as_cell,
)
from injectscope.suite.layers import LAYERS
from injectscope.suite.plan import Check, Status, StepResult

_WARNINGS_A_STEP = _TOLD_A_STEP = 2
_LINES, _COLUMNS = 12, 4
_SUBJECTS_A_STEP = 12
_TONES = {Status.MET: Tone.GOOD, Status.NOT_MET: Tone.BAD, Status.NOT_EVALUATED: Tone.WARN}


def describe(title: str, steps: Sequence[StepResult], idle: Sequence[Check]) -> Section:
    """`idle` holds the limits that no step could judge."""
    ran = [(step, step.result) for step in steps if step.result]
    parts = {id(step): part for part, (step, _) in enumerate(ran, 1)}
    checks = [(check, parts.get(id(step))) for step in steps for check in step.checks]
    checks += [(check, None) for check in idle]
    verdict = list(_verdict(steps, [check for check, _ in checks]))
    takeaways = [*map(_as_takeaway, verdict), *_told_once(_takeaways(steps, parts))]
    shown = sorted(
        (pair for pair in ran if pair[0].layer not in _answered(steps)),
        key=lambda pair: not _leads(pair[0]),
    )
    figures = {id(step): _figures(step, result, parts[id(step)]) for step, result in shown}
    # Where two steps check one policy, the later map also has its planted attacks.
    maps = {m.anchor(): _linked(m, parts[id(step)]) for step, result in ran for m in _maps(result)}
    limits = _limit_table(checks)
    leading = next((_narrowed(figures[id(step)]) for step in steps if _leads(step)), None)
    own = ran[0][1].section.brief_table if len(ran) == 1 and maps else None
    return Section(
        title=title,
        question=f"The main findings of {plural(len(steps), 'step')}. Each has a section below.",
        findings=[takeaway.sentence for takeaway in takeaways if not takeaway.is_next_step],
        takeaways=takeaways,
        brief_table=limits if checks else leading or own or _one_table(steps),
        warnings=list(_warnings([(step.name, result.section) for step, result in ran])),
        blocks=[limits, *figures.values(), *maps.values()],
    )


def _narrowed(table: Table) -> Table:
    """To the columns that a terminal has room for."""
    rows = [row[:_COLUMNS] for row in table.rows]
    return replace(table, headings=table.headings[:_COLUMNS], rows=rows, note="With 95% intervals.")


def _as_takeaway(verdict: Sentence) -> Takeaway:
    severities = {Tone.BAD: Severity.HIGH, Tone.GOOD: Severity.GOOD}
    return Takeaway(severities.get(verdict.tone, Severity.MEDIUM), verdict)


def describe_checks(checks: Sequence[Check]) -> Section:
    """The verdict on limits that were given as flags."""
    table = _limit_table([(check, None) for check in checks])
    verdict = list(_verdict((), checks))
    return Section("Limits", "", verdict, list(map(_as_takeaway, verdict)), blocks=[table])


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


def _takeaways(steps: Sequence[StepResult], parts: Mapping[int, int]) -> Iterator[Takeaway]:
    """A step that answers for others comes first, whole. Of each other, its first two."""
    sections = {id(step): step.section for step in steps}
    answered = _answered(steps)
    for step in sorted(steps, key=lambda step: not _leads(step)):
        if (section := sections[id(step)]) is None:
            yield Takeaway(Severity.HIGH, Sentence(f"It did not run. {step.error}", lead=step.name))
            continue
        own = section.takeaways or [Takeaway.of(finding) for finding in section.findings[:1]]
        if step.layer in answered:
            own = []
        elif not _leads(step):
            own = [takeaway for takeaway in own if not takeaway.is_next_step][:_TOLD_A_STEP]
        is_alone = _leads(step) and sum(map(_leads, steps)) == 1
        for takeaway in own:
            lead, part = "" if is_alone else step.name, parts[id(step)]
            if takeaway.anchor:  # Its paths stand in this section, and its lead names them.
                lead = takeaway.sentence.lead
            yield replace(takeaway, sentence=replace(takeaway.sentence, lead=lead, part=part))


def _answered(steps: Sequence[StepResult]) -> set[str]:
    return {layer for step in steps if step.section for layer in step.section.answers_for}


def _told_once(takeaways: Iterable[Takeaway]) -> list[Takeaway]:
    """Two steps that check one policy say the same of its paths."""
    told: dict[object, Takeaway] = {}
    for takeaway in takeaways:
        told.setdefault((takeaway.anchor or len(told), takeaway.sentence.text), takeaway)
    return list(told.values())


def _maps(result: Result) -> list[PathMap]:
    return [block for block in result.section.blocks if isinstance(block, PathMap)]


def _linked(paths: PathMap, part: int) -> PathMap:
    return replace(paths, attacks={a: replace(c, part=part) for a, c in paths.attacks.items()})


def without_maps(section: Section) -> Section:
    """The suite's first section shows them."""
    return replace(section, blocks=[b for b in section.blocks if not isinstance(b, PathMap)])


def _leads(step: StepResult) -> bool:
    return bool(step.result and step.result.section.answers_for)


def _warnings(sections: Sequence[tuple[str, Section]]) -> Iterator[str]:
    """The first few of each step, and one that several steps share only once."""
    steps_of: dict[str, list[str]] = {}
    more = []
    for name, section in sections:
        main = [warning for warning in section.warnings if not isinstance(warning, Aside)]
        for warning in main[:_WARNINGS_A_STEP]:
            steps_of.setdefault(warning, []).append(name)
        more += [name] if main[_WARNINGS_A_STEP:] else []
    yield from (f"{listing(names)}: {warning}" for warning, names in steps_of.items())
    if more:
        yield f"More warnings stand under {listing(more)} in the report."


def _one_table(steps: Sequence[StepResult]) -> Table:
    """A line for each step's main rates. Each step gets a turn before any gets a second."""
    lines: list[tuple[int, int, Row]] = []
    for number, step in enumerate(steps):
        layer = LAYERS[step.layer]
        headlines = step.result.headlines() if step.result else ()
        main = (h for h in headlines if h.name in list(layer.measures)[:2] and h.figure.rate.of)
        for turn, (name, subject, figure) in enumerate(main):
            cell = as_cell(figure)
            lines.append((turn, number, [subject, layer.measures[name], cell.text, cell.detail]))
    kept = sorted(sorted(lines, key=lambda line: line[:2])[:_LINES], key=lambda line: line[1])
    headings = ("Subject", "Measure", "Rate", "95% interval")
    note = "The report has the other rates." * (len(kept) < len(lines))
    return Table("Main rates", headings, [row for _, _, row in kept], note)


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
            replace(as_cell(check.figure), part=part, tone=Tone.PLAIN)
            if check.figure
            else ("" if check.count is None else f"{check.count:,}"),
            Cell(check.status.value, tone=_TONES[check.status]),
        ]
        for check, part in sorted(checks, key=lambda pair: pair[0].status is Status.MET)
    ]
    note = "Each limit is judged with every unknown outcome counted against it."
    return Table("Limits", ("Step", "Limit", "Measure", "Found", "Outcome"), rows, note, leads=True)


_MARKUP = re.compile(r"[\\`*_{}\[\]<>|&~$!#]|^[-+=]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )")
# A forge would turn these into a link, a mention or an emoji, whatever is escaped inside them.
_LINKED = re.compile(r"(@|#(?=\d)|:(?=//|[\w+-]+:)|(?<=\bwww)(?=\.))", re.IGNORECASE)
_WORD_JOINER = "\u2060"


def junit(title: str, steps: Sequence[StepResult], checks: Sequence[Check]) -> str:
    """A test for each step, which passes if it ran, and one for each limit on each subject."""
    suite = ElementTree.Element("testsuite", name=printable(title))

    def add(step: str, name: str, problem: str | None, message: str) -> None:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(step), name=printable(name)
        )
        if problem:
            ElementTree.SubElement(case, problem, message=printable(message))
        elif message:
            ElementTree.SubElement(case, "system-out").text = printable(message)

    for step in steps:
        add(step.name, "ran", None if step.result else "error", step.error or "")
    problems = {Status.NOT_MET: "failure", Status.NOT_EVALUATED: "error"}
    for check in checks:
        about = ", ".join(filter(None, (check.subject, check.measured if check.rate else "")))
        name = f"{check.demand} ({about})" if about else check.demand
        add(check.step, name, problems.get(check.status), check.evidence)
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("*/failure"))),
        "errors": str(len(suite.findall("*/error"))),
    }
    suite.attrib |= totals
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(section: Section) -> str:
    """The findings, the tables and the warnings."""
    lines = [f"## {_text(section.title)}", ""]
    lines += [*(f"- {_text(str(finding))}" for finding in section.findings), ""]
    for table in section.blocks:
        if isinstance(table, Table) and table.rows:
            lines += [f"### {_text(table.title)}", "", _row(table.headings)]
            lines += ["|" + " --- |" * len(table.headings), *map(_row, table.rows), ""]
            lines += [_text(table.note), ""] if table.note else []
    if section.warnings:
        lines += ["### Warnings", "", *(f"- {_text(line)}" for line in section.warnings), ""]
    return "\n".join(lines)


def _row(row: Row) -> str:
    texts = (f"{c.text} ({c.detail})" if c.detail else c.text for c in map(as_cell, row))
    return "| " + " | ".join(map(_text, texts)) + " |"


def _text(text: str) -> str:
    line = _LINKED.sub(rf"\1{_WORD_JOINER}", " ".join(printable(text).split()))
    return _MARKUP.sub(r"\\\g<0>", line)
