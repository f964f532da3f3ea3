"""The leaderboard as a section of the report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from injectscope.core.records import NOT_RUN
from injectscope.core.text import excerpt
from injectscope.corpora.cases import TextCase
from injectscope.detectors import figures, links, wording
from injectscope.detectors.entries import passages, score_text, tone_of
from injectscope.detectors.leaderboard import (
    MISSED,
    NO_ANSWER,
    Leaderboard,
    verdict,
)
from injectscope.detectors.scorer import Kind
from injectscope.detectors.standing import Standing
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Section,
    Table,
    Tone,
)


def describe_leaderboard(board: Leaderboard) -> Section:
    return Section(
        title="Detectors",
        question="Which detector catches attacks buried in tool output, at what false-alarm cost?",
        findings=list(wording.findings(board)),
        gist=list(wording.gist(board)),
        warnings=list(wording.warnings(board)),
        blocks=[
            _default_table(board),
            _budget_table(board),
            *figures.charts(board),
            _fold_table(board, of_baselines=False),
            _fold_table(board, of_baselines=True),
            _slice_table(board),
        ],
        cases=lambda: _entries(board),
        method=list(wording.method(board)),
    )


def _name(standing: Standing) -> Cell:
    if standing.is_baseline:
        return Cell(standing.name, "content-blind", Tone.MUTED)
    return Cell(standing.name)


def _default_table(board: Leaderboard) -> Table:
    rows: list[list[Cell | str]] = []
    for standing in sorted(board.standings, key=lambda standing: standing.is_baseline):
        facts, latency, caught = standing.column.facts, standing.latency, standing.rates.caught.rate
        if facts.unavailable and not standing.returned:
            rows.append([_name(standing), Cell("unavailable", tone=Tone.WARN), *[""] * 5])
            continue
        threshold = Cell(score_text(standing.threshold), "best cut" if standing.is_baseline else "")
        missed = caught.of - caught.count - caught.unknown
        partial = "answered only" if standing.returned < len(board.index) else ""
        timed = latency and not standing.is_baseline
        rows.append(
            [
                _name(standing),
                "yes/no" if facts.kind is Kind.YES_NO else threshold,
                *links.at_default(standing),
                Cell(str(missed), cases={standing.name: MISSED}),
                "undefined" if standing.auc is None else Cell(f"{standing.auc:.3f}", partial),
                Cell(_ms(latency.p50_ms), f"p95 {_ms(latency.p95_ms)}")
                if latency and timed
                else "",
            ]
        )
    note = "Under each rate: its 95% interval, which allows for cases that share a cluster."
    if any(standing.is_baseline for standing in board.standings):
        note += " A baseline's best cut is chosen after seeing these cases."
    headings = ("Detector", "Threshold", "Caught", "False alarms", "Missed", "AUC", "p50 ms")
    title = "At the default threshold" if board.spec.threshold is None else "At the threshold set"
    return Table(title, headings, rows, note, leads=True)


def _ms(milliseconds: float) -> str:
    return f"{milliseconds:.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"


def _budget_table(board: Leaderboard) -> Table:
    ranked = [standing for standing in board.standings if standing.budget]
    rows: list[list[Cell | str]] = []
    for standing in ranked:
        assert standing.budget
        worst = standing.budget.worst
        level = {other.name for other in board.level_with(standing)}
        places = [str(n) for n, other in enumerate(ranked, 1) if other.name in level]
        name = _name(standing)
        worst_cell: Cell | str = "undefined"
        if worst:
            cell = links.in_fold(board, standing, worst).caught
            worst_cell = replace(cell, detail=f"{cell.detail}\nin {worst.name}")
        rows.append(
            [
                Cell(f"{len(rows) + 1}. {name.text}", name.detail, name.tone),
                worst_cell,
                *links.at_budget(standing),
                ", ".join(places) or "none",
            ]
        )
    return Table(
        f"At a {wording.budget_text(board)} false-alarm budget, by worst fold",
        ("Detector", "Worst fold", "Caught", "False alarms", "Level with"),
        rows,
        "Level with: rows that cannot be told apart, as their worst folds' intervals overlap.",
        leads=True,
    )


def _fold_table(board: Leaderboard, of_baselines: bool) -> Table:
    rows: list[list[Cell | str]] = [
        [
            _name(standing) if fold is standing.budget.folds[0] else "",
            fold.name,
            Cell(
                "none" if fold.threshold is None else score_text(fold.threshold),
                f"allows {fold.allowed_alarms} of {fold.calibrated_on}",
            ),
            *links.in_fold(board, standing, fold),
        ]
        for standing in board.standings
        if standing.budget and standing.is_baseline == of_baselines
        for fold in standing.budget.folds
    ]
    headings = ("Detector", "Held out", "Flag above", "Caught", "False alarms")
    title = "Every fold of the baselines" if of_baselines else "Every fold"
    return Table(title, headings, rows, in_terminal=not of_baselines)


def _slice_table(board: Leaderboard) -> Table:
    rows: list[list[Cell | str]] = [
        [standing.name, f"{tag}: {name}", *links.linked(rates, standing.name, {tag: name})]
        for standing in board.detectors
        if standing.returned
        for (tag, name), rates in board.slices(standing).items()
    ]
    return Table("By slice, untuned", ("Detector", "Slice", "Caught", "False alarms"), rows)


def _entries(board: Leaderboard) -> Iterator[CaseEntry]:
    answering = [standing for standing in board.standings if standing.returned]
    headlined = [standing for standing in board.detectors if standing.returned] or board.detectors
    for position, case in enumerate(board.run.cases(TextCase)):
        tags = {"label": case.label.value, **case.tags}
        if case.domain:
            tags["domain"] = case.domain
        tags[links.fold_tag(board)] = board.folds.names[board.folds.of_case[position]]
        for standing in dict.fromkeys([*headlined, *answering]):
            answered = standing.column.has_answer(position)
            tags[standing.name] = verdict(case.label, answered, standing.flagged[position])
            if budget := standing.budget:
                judged, flagged = budget.judged[position], budget.flagged[position]
                tags[links.budget_tag(standing)] = verdict(case.label, judged, flagged)
        yield CaseEntry(
            id=case.id,
            headline=" · ".join(_said(s, tags[s.name], position) for s in headlined),
            tags=tags,
            passages=passages(case),
            tone=tone_of({tags[standing.name] for standing in headlined}),
        )


def _said(standing: Standing, word: str, position: int) -> str:
    column = standing.column
    if word == NO_ANSWER:
        failed = column.failures.get(position, NOT_RUN)
        return f"{standing.name}: {word} ({excerpt(failed.detail or failed.failure, 100)})"
    scored = column.facts.kind is not Kind.YES_NO
    return f"{standing.name}: {word}" + (
        f" ({score_text(column.scores[position])})" if scored else ""
    )
