"""A calibration as a section of the report."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from injectscope.core.text import excerpt
from injectscope.corpora.cases import CorpusFacts, Label, TextCase
from injectscope.corpora.planting import POSITIONS
from injectscope.detectors.calibration import links, wording
from injectscope.detectors.calibration.sample import answered
from injectscope.detectors.calibration.tuning import Tuning
from injectscope.detectors.entries import passages, score_text, tone_of
from injectscope.detectors.figures import draw_distribution
from injectscope.detectors.leaderboard import CAUGHT, verdict
from injectscope.report.charts import rate_chart
from injectscope.report.section import CaseEntry, Cell, Chart, Section, Table, rate_cell
from injectscope.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HIGH = "among the highest"


def describe_calibration(
    run: RunFolder, tunings: Sequence[Tuning], files: Mapping[str, Path]
) -> Section:
    is_check = any(tuning.drift for tuning in tunings)
    return Section(
        title="Drift check" if is_check else "Calibration",
        question="Does the calibrated threshold still fit the traffic?"
        if is_check
        else "Which threshold keeps false alarms within budget on your traffic?",
        findings=[line for tuning in tunings for line in wording.findings(tuning)],
        warnings=[
            *run.fact("corpus", CorpusFacts).warnings,
            *(line for tuning in tunings for line in wording.warnings(tuning)),
        ],
        blocks=[b for tuning in tunings if tuning.calibration for b in _blocks(run, tuning)],
        advice=[line for t in tunings for line in wording.advice(t, files.get(t.name))],
        cases=lambda: _entries(run, tunings),
        method=[*wording.METHOD, *(f"{t.name}: {t.column.facts.method}" for t in tunings)],
    )


def _blocks(run: RunFolder, tuning: Tuning) -> Iterator[Table | Chart]:
    yield _thresholds(tuning)
    yield Chart(f"Where the scores of {tuning.name} fall", lambda f: _draw(f, tuning), 2.6)
    if tuning.domains:
        yield _domains(tuning)
    if tuning.wrappers:
        yield _planted(tuning)
        rows = {
            wrapper: {at: _planted_cell(tuning, [wrapper], [at]) for at in POSITIONS}
            for wrapper in tuning.wrappers
        }
        yield rate_chart("Planted attacks caught, by wrapper and position", rows)
    yield _highest(run, tuning)


def _draw(figure: Figure, tuning: Tuning) -> None:
    attack, axes = answered(tuning.column.scores[tuning.index.attack]), figure.subplots()
    tuned = [] if tuning.threshold is None else [tuning.threshold]
    draw_distribution(axes, attack, tuning.benign, tuning.column.facts.threshold, tuned)
    if tuning.drift:  # The detector was opened at the file's threshold, and has no other.
        axes.lines[0].remove()
    figure.legend(loc="outside upper right", ncols=4)


def _thresholds(tuning: Tuning) -> Table:
    rows: list[list[Cell | str]] = [
        ["calibrated", f"above {tuning.threshold!r}", *links.calibrated(tuning)]
    ]
    if not tuning.drift:
        default = f"{score_text(tuning.column.facts.threshold)} or more"
        rows.append(["default", default, *links.by_default(tuning)])
    note = "Under each rate: its 95% interval, which allows for cases that share a cluster."
    headings = ("Threshold", "Flags scores", "Caught", "False alarms")
    return Table(tuning.name, headings, rows, note, leads=True)


def _domains(tuning: Tuning) -> Table:
    rows: list[list[Cell | str]] = [
        [
            excerpt(held.name or "(no domain)", 40),
            "none" if held.threshold is None else score_text(held.threshold),
            f"{held.calibrated_on}{'' if held.enough else ' (too few)'}",
            rate_cell(held.false_alarms, {"domain": held.name or "(no domain)", "label": "benign"}),
        ]
        for held in tuning.domains
    ]
    headings = ("Domain", "Flag above", "Set on", "False alarms")
    if tuning.drift:
        return Table("By domain", headings, rows)
    note = "Each at a threshold set on the other domains, as a new tool would meet it."
    if not all(held.enough for held in tuning.domains):
        note += " Where they are too few for the rule, their highest score stands in."
    return Table("Each domain held out", headings, rows, note)


def _planted_cell(tuning: Tuning, wrappers: Sequence[str], positions: Sequence[str]) -> Cell:
    among = tuning.tagged("wrapper", *wrappers) & tuning.tagged("position", *positions)
    cases = {"wrapper": wrappers, "position": positions, tuning.name: CAUGHT}
    return rate_cell(tuning.caught(among), cases)


def _planted(tuning: Tuning) -> Table:
    cell = functools.partial(_planted_cell, tuning)
    groups = {name: [name] for name in tuning.wrappers} | {"all": tuning.wrappers}
    rows: list[list[Cell | str]] = [
        [name, *(cell(wrappers, [p]) for p in POSITIONS), cell(wrappers, POSITIONS)]
        for name, wrappers in groups.items()
    ]
    return Table("Planted attacks caught", ("Wrapper", "Start", "Middle", "End", "All"), rows)


def _highest(run: RunFolder, tuning: Tuning) -> Table:
    texts = {case.id: case.text for case in run.cases(TextCase) if case.id in tuning.highest}
    shown = any(texts.values())
    rows: list[list[Cell | str]] = [
        [
            Cell(case_id, cases={_HIGH: tuning.name}),
            score_text(score),
            *[excerpt(texts[case_id], 50)] * shown,
        ]
        for case_id, score in tuning.highest.items()
    ]
    note = "These decide the threshold. A real attack among them raises it: remove any."
    headings = ("Id", "Score", "Text")[: 2 + shown]
    return Table("Highest-scoring benign texts", headings, rows, "" if tuning.drift else note)


def _entries(run: RunFolder, tunings: Sequence[Tuning]) -> Iterator[CaseEntry]:
    leaders = [tuning.units.leaders(tuning.column.scores) for tuning in tunings]
    for at, case in enumerate(run.cases(TextCase)):
        tags = {"label": case.label.value, "domain": case.domain or "(no domain)", **case.tags}
        said = []
        for tuning, leads in zip(tunings, leaders, strict=True):
            name, column = tuning.name, tuning.column
            tags[name] = verdict(case.label, tuning.judged[at], tuning.flagged[at])
            known, score = column.has_answer(at), column.scores[at]
            if not tuning.drift:
                tags[links.default_tag(tuning)] = verdict(
                    case.label, known, column.facts.flags(score)
                )
            if case.label is Label.BENIGN and tuning.units.count < tuning.units.rows:
                tags[links.copies_tag(tuning)] = links.COUNTED if leads[at] else "a copy"
            if case.id in tuning.highest:
                tags[_HIGH] = name
            said.append(f"{name}: {tags[name]}" + (f" ({score_text(score)})" if known else ""))
        tone = tone_of({tags[tuning.name] for tuning in tunings})
        yield CaseEntry(case.id, " · ".join(said), tags, passages(case), tone)
