"""The leaderboard as a section of the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from injectscope.core.records import NOT_RUN
from injectscope.core.text import excerpt
from injectscope.corpora.cases import TextCase
from injectscope.detectors.metrics import DetectorMetrics, Leaderboard
from injectscope.detectors.scorers.base import DetectorType
from injectscope.detectors.scoring.verdicts import MISSED, NO_ANSWER, Verdicts
from injectscope.detectors.views import charts, sentences
from injectscope.detectors.views.cases import (
    alarms_table,
    passages,
    score_text,
    tone_of,
    verdict_text,
)
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Row,
    Section,
    Table,
    Tone,
    as_cell,
)


def describe_leaderboard(board: Leaderboard) -> Section:
    return Section(
        title="Detectors",
        question="Which detector catches attacks buried in tool output, at what false-alarm cost?",
        findings=list(sentences.findings(board)),
        takeaways=list(sentences.takeaways(board)),
        brief_table=_default_table(board, board.detectors),
        warnings=list(sentences.warnings(board)),
        blocks=[
            _default_table(board, board.ranked),
            _budget_table(board),
            alarms_table(dict(_thresholds(board))),
            *charts.leaderboard_charts(board),
            _fold_table(board, of_baselines=False),
            _fold_table(board, of_baselines=True),
            _slice_table(board),
        ],
        cases=lambda: _entries(board),
        method=list(sentences.method(board)),
    )


def _thresholds(board: Leaderboard) -> Iterator[tuple[str, Verdicts]]:
    for detector in (each for each in board.detectors if each.returned):
        yield detector.name, detector.verdicts
        if detector.budget:
            yield detector.budget.verdicts.tag, detector.budget.verdicts


def _name(detector: DetectorMetrics) -> Cell:
    if detector.is_baseline:
        return Cell(detector.name, "content-blind", Tone.MUTED)
    return Cell(detector.name)


def _default_table(board: Leaderboard, detectors: Sequence[DetectorMetrics]) -> Table:
    rows: list[Row] = []
    for detector in sorted(detectors, key=lambda detector: detector.is_baseline):
        facts, latency, caught = detector.column.facts, detector.latency, detector.rates.caught.rate
        if facts.unavailable and not detector.returned:
            rows.append([_name(detector), Cell("unavailable", tone=Tone.WARN), *[""] * 5])
            continue
        threshold = Cell(score_text(detector.threshold), "best cut" if detector.is_baseline else "")
        missed = caught.of - caught.count - caught.unknown
        partial = "answered only" if detector.returned < len(board.index) else ""
        timed = latency and not detector.is_baseline
        rows.append(
            [
                _name(detector),
                "yes/no" if facts.kind is DetectorType.YES_NO else threshold,
                *detector.rates,
                Cell(str(missed), cases={detector.name: MISSED}),
                "undefined" if detector.auc is None else Cell(f"{detector.auc:.3f}", partial),
                Cell(_ms(latency.p50_ms), f"p95 {_ms(latency.p95_ms)}")
                if latency and timed
                else "",
            ]
        )
    note = "Under each rate: its 95% interval, which allows for cases that share a cluster."
    if any(detector.is_baseline for detector in detectors):
        note += " A baseline's best cut is chosen after seeing these cases."
    headings = ("Detector", "Threshold", "Caught", "False alarms", "Missed", "AUC", "p50 ms")
    title = "At the default threshold" if board.spec.threshold is None else "At the threshold set"
    return Table(title, headings, rows, note, leads=True)


def _ms(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"


def _budget_table(board: Leaderboard) -> Table:
    ranked = [detector for detector in board.ranked if detector.budget]
    rows: list[Row] = []
    for detector in ranked:
        assert detector.budget
        worst = detector.budget.worst
        level = {other.name for other in board.level_with(detector)}
        places = [str(n) for n, other in enumerate(ranked, 1) if other.name in level]
        name = _name(detector)
        worst_cell: Cell | str = "undefined"
        if worst:
            cell = as_cell(worst.rates.caught)
            worst_cell = replace(cell, detail=f"{cell.detail}\nin {worst.name}")
        rows.append(
            [
                Cell(f"{len(rows) + 1}. {name.text}", name.detail, name.tone),
                worst_cell,
                *detector.budget.rates,
                ", ".join(places) or "none",
            ]
        )
    return Table(
        f"At a {sentences.budget_text(board)} false-alarm budget, by worst fold",
        ("Detector", "Worst fold", "Caught", "False alarms", "Level with"),
        rows,
        "Level with: rows that cannot be told apart, as their worst folds' intervals overlap.",
        leads=True,
    )


def _fold_table(board: Leaderboard, of_baselines: bool) -> Table:
    rows: list[Row] = [
        [
            _name(detector) if fold is detector.budget.folds[0] else "",
            fold.name,
            Cell(
                "none" if fold.tuned.threshold is None else score_text(fold.tuned.threshold),
                f"allows {fold.tuned.allowed_alarms} of {fold.tuned.calibrated_on}",
            ),
            *fold.rates,
        ]
        for detector in board.ranked
        if detector.budget and detector.is_baseline == of_baselines
        for fold in detector.budget.folds
    ]
    headings = ("Detector", "Held out", "Flag above", "Caught", "False alarms")
    title = "Every fold of the baselines" if of_baselines else "Every fold"
    return Table(title, headings, rows, in_terminal=not of_baselines)


def _slice_table(board: Leaderboard) -> Table:
    rows: list[Row] = [
        [detector.name, f"{tag}: {name}", *rates]
        for detector in board.detectors
        if detector.returned
        for tag, name, rates in detector.slices()
    ]
    return Table("By slice, untuned", ("Detector", "Slice", "Caught", "False alarms"), rows)


def _entries(board: Leaderboard) -> Iterator[CaseEntry]:
    answering = [detector for detector in board.ranked if detector.returned]
    headlined = [detector for detector in board.detectors if detector.returned] or board.detectors
    everyone = list(dict.fromkeys([*headlined, *answering]))
    verdicts = [v for d in everyone for v in (d.verdicts, d.budget and d.budget.verdicts) if v]
    words = zip(*(each.words() for each in verdicts), strict=True)
    names, folds = [each.tag for each in verdicts], board.folds
    placed = zip(board.run.cases(TextCase), folds.of_case.tolist(), words, strict=True)
    for position, (case, fold, said) in enumerate(placed):
        tags = {"label": case.label.value, **case.tags}
        if case.domain:
            tags["domain"] = case.domain
        tags[folds.tag] = folds.names[fold]
        tags.update(zip(names, said, strict=True))
        yield CaseEntry(
            id=case.id,
            headline=" · ".join([_said(s, tags[s.name], position) for s in headlined]),
            tags=tags,
            passages=passages(case),
            tone=tone_of([tags[detector.name] for detector in headlined]),
        )


def _said(detector: DetectorMetrics, word: str, position: int) -> str:
    column = detector.column
    if word == NO_ANSWER:
        failed = column.failures.get(position, NOT_RUN)
        return f"{detector.name}: {word} ({excerpt(failed.detail or failed.failure, 100)})"
    if column.facts.kind is DetectorType.YES_NO:
        return f"{detector.name}: {word}"
    return verdict_text(detector.name, word, column.scores.item(position))
