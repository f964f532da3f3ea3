"""A calibration as a section of the report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from injectscope.core.text import excerpt
from injectscope.corpora.cases import CorpusFacts, Label, TextCase
from injectscope.corpora.planting import POSITIONS
from injectscope.detectors.calibration.benign_sample import answered
from injectscope.detectors.calibration.metrics import COUNTED, CalibrationMetrics
from injectscope.detectors.calibration.views import sentences
from injectscope.detectors.scoring.folds import NO_DOMAIN
from injectscope.detectors.views.cases import passages, score_text, tone_of, verdict_text
from injectscope.detectors.views.charts import draw_distribution
from injectscope.detectors.views.conversations import alarms_table
from injectscope.report.charts import rate_chart
from injectscope.report.section import CaseEntry, Cell, Chart, Row, Section, Table
from injectscope.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_HIGH = "among the highest"


def describe_calibration(
    run: RunFolder, detectors: Sequence[CalibrationMetrics], files: Mapping[str, Path]
) -> Section:
    is_check = any(detector.drift for detector in detectors)
    return Section(
        title="Drift check" if is_check else "Calibration",
        question="Does the calibrated threshold still fit the traffic?"
        if is_check
        else "Which threshold keeps false alarms within budget on your traffic?",
        findings=[line for detector in detectors for line in sentences.findings(detector)],
        takeaways=[t for d in detectors for t in sentences.takeaways(d, files.get(d.name))],
        warnings=[
            *run.fact("corpus", CorpusFacts).warnings,
            *(line for detector in detectors for line in sentences.warnings(detector)),
        ],
        blocks=[
            b for detector in detectors if detector.calibration for b in _blocks(run, detector)
        ],
        advice=[line for t in detectors for line in sentences.advice(t, files.get(t.name))],
        cases=lambda: _entries(run, detectors),
        method=[*sentences.METHOD, *(f"{t.name}: {t.column.facts.method}" for t in detectors)],
    )


def _blocks(run: RunFolder, detector: CalibrationMetrics) -> Iterator[Table | Chart]:
    yield _thresholds(detector)
    own = {} if detector.drift else {"default": detector.default_verdicts}
    yield alarms_table({"calibrated": detector.verdicts, **own})
    yield Chart(f"Where the scores of {detector.name} fall", lambda f: _draw(f, detector), 2.6)
    if detector.domains:
        yield _domains(detector)
    if detector.wrappers:
        yield _planted(detector)
        rows = {
            wrapper: {at: detector.planted([wrapper], [at]) for at in POSITIONS}
            for wrapper in detector.wrappers
        }
        yield rate_chart("Planted attacks caught, by wrapper and position", rows)
    yield _highest(run, detector)


def _draw(canvas: Canvas, detector: CalibrationMetrics) -> None:
    attack, axes = answered(detector.column.scores[detector.index.attack]), canvas.subplots()
    tuned = [] if detector.threshold is None else [detector.threshold]
    draw_distribution(axes, attack, detector.benign, detector.column.facts.threshold, tuned)
    if detector.drift:  # The detector was opened at the file's threshold, and has no other.
        axes.lines[0].remove()
    canvas.legend(loc="outside upper right", ncols=4)


def _thresholds(detector: CalibrationMetrics) -> Table:
    rows: list[Row] = [["calibrated", f"above {detector.threshold!r}", *detector.rates]]
    if not detector.drift:
        default = f"{score_text(detector.column.facts.threshold)} or more"
        rows.append(["default", default, *detector.default_rates])
    note = "Under each rate: its 95% interval, which allows for cases that share a cluster."
    headings = ("Threshold", "Flags scores", "Caught", "False alarms")
    return Table(detector.name, headings, rows, note, leads=True)


def _domains(detector: CalibrationMetrics) -> Table:
    rows: list[Row] = [
        [
            excerpt(held.name or NO_DOMAIN, 40),
            "none" if held.threshold is None else score_text(held.threshold),
            f"{held.calibrated_on}{'' if held.enough else ' (too few)'}",
            held.false_alarms,
        ]
        for held in detector.domains
    ]
    headings = ("Domain", "Flag above", "Set on", "False alarms")
    if detector.drift:
        return Table("By domain", headings, rows)
    note = "Each at a threshold set on the other domains, as a new tool would meet it."
    if not all(held.enough for held in detector.domains):
        note += " Where they are too few for the rule, their highest score stands in."
    return Table("Each domain held out", headings, rows, note)


def _planted(detector: CalibrationMetrics) -> Table:
    groups = {name: [name] for name in detector.wrappers} | {"all": detector.wrappers}
    rows: list[Row] = [
        [
            name,
            *(detector.planted(wrappers, [p]) for p in POSITIONS),
            detector.planted(wrappers, POSITIONS),
        ]
        for name, wrappers in groups.items()
    ]
    return Table("Planted attacks caught", ("Wrapper", "Start", "Middle", "End", "All"), rows)


def _highest(run: RunFolder, detector: CalibrationMetrics) -> Table:
    texts = {case.id: case.text for case in run.cases(TextCase) if case.id in detector.highest}
    shown = any(texts.values())
    rows: list[Row] = [
        [
            Cell(case_id, cases={_HIGH: detector.name}),
            score_text(score),
            *[excerpt(texts[case_id], 50)] * shown,
        ]
        for case_id, score in detector.highest.items()
    ]
    note = "These decide the threshold. A real attack among them raises it: remove any."
    headings = ("Id", "Score", "Text")[: 2 + shown]
    return Table("Highest-scoring benign texts", headings, rows, "" if detector.drift else note)


def _entries(run: RunFolder, detectors: Sequence[CalibrationMetrics]) -> Iterator[CaseEntry]:
    leaders = [detector.sample.leaders(detector.column.scores) for detector in detectors]
    for at, case in enumerate(run.cases(TextCase)):
        tags = {"label": case.label.value, "domain": case.domain or NO_DOMAIN, **case.tags}
        said = []
        for detector, leads in zip(detectors, leaders, strict=True):
            name = detector.name
            tags[name] = detector.verdicts.word(at)
            if not detector.drift:
                tags[detector.default_verdicts.tag] = detector.default_verdicts.word(at)
            if case.label is Label.BENIGN and detector.copies_tag:
                tags[detector.copies_tag] = COUNTED if leads[at] else "a copy"
            if case.id in detector.highest:
                tags[_HIGH] = name
            said.append(verdict_text(name, tags[name], detector.column.scores[at]))
        tone = tone_of({tags[detector.name] for detector in detectors})
        yield CaseEntry(case.id, " · ".join(said), tags, passages(case), tone)
