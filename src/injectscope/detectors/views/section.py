"""The leaderboard as a section of the report."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from injectscope.core.records import NOT_RUN
from injectscope.core.text import excerpt, listing, plural
from injectscope.corpora.cases import TextCase
from injectscope.detectors.metrics import DetectorMetrics, Leaderboard, against_published
from injectscope.detectors.scorers.base import DetectorType
from injectscope.detectors.scoring.rescoring import SAFETY_FACTOR, measured_error
from injectscope.detectors.scoring.verdicts import (
    MAX_DOMAINS,
    MISSED,
    NO_ANSWER,
    RANDOM_FOLDS,
    Verdicts,
    missing_answers,
)
from injectscope.detectors.views.cases import (
    INTERVALS_NOTE,
    alarms_table,
    case_entry,
    doubts,
    halted,
    is_weak,
    score_at,
    score_text,
)
from injectscope.detectors.views.charts import leaderboard_charts
from injectscope.report.section import (
    Aside,
    CaseEntry,
    Cell,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
    as_cell,
)
from injectscope.stats.figures import Figure

_DETECTORS_IN_FINDINGS = 3
_SEPARATING_AUC = 0.9


def describe_leaderboard(board: Leaderboard) -> Section:
    return Section(
        title="Detectors",
        question="Which detector catches attacks buried in tool output, at what false-alarm cost?",
        findings=list(_findings(board)),
        takeaways=list(_takeaways(board)),
        brief_table=_default_table(board, board.detectors),
        warnings=list(_warnings(board)),
        blocks=[
            _default_table(board, board.ranked),
            _budget_table(board),
            alarms_table(dict(_thresholds(board))),
            *leaderboard_charts(board),
            _fold_table(board, of_baselines=False),
            _fold_table(board, of_baselines=True),
            _slice_table(board),
        ],
        cases=lambda: _entries(board),
        method=list(_method(board)),
    )


def _budget_text(board: Leaderboard) -> str:
    return f"{board.spec.budget * 100:g}%"


def _findings(board: Leaderboard) -> Iterator[Sentence]:
    yield from _opening(board)
    answering = [detector for detector in board.detectors if detector.returned]
    for detector in answering[:_DETECTORS_IN_FINDINGS]:
        yield Sentence.of(*_about(board, detector))
    if rest := answering[_DETECTORS_IN_FINDINGS:]:
        yield Sentence(f"The tables also hold {plural(len(rest), 'more detector')}.")
    for detector in answering:
        if counts := against_published(board, detector):
            yield Sentence(counts.sentence(detector.name))


def _takeaways(board: Leaderboard) -> Iterator[Takeaway]:
    yield from (Takeaway(Severity.MEDIUM, sentence) for sentence in _opening(board))
    if (best := next((found for found in board.detectors if found.returned), None)) is None:
        return
    caught, alarms = best.rates
    text = (
        f"On {board.corpus.name}, {best.name} catches {caught.counts} attacks and wrongly flags "
        f"{alarms.counts} benign texts."
    )
    over = (alarms.rate.value or 0) > board.spec.budget
    traffic = shlex.quote(board.spec.traces) if board.spec.traces else "YOUR_TRACES"
    known = (
        best.name if best.name in board.spec.detectors or not board.spec.detectors else "DETECTOR"
    )
    yield Takeaway(
        Severity.good_if(not (over or is_weak(caught))),
        Sentence.of(Sentence(text, best.rates), halted(best.verdicts)),
        "Set its threshold on your own traffic." if best.budget else "",
        f"injectscope calibrate {shlex.quote(known)} --benign {traffic}" if best.budget else "",
    )
    if worst := best.worst_fold:
        tuned, part = worst.rates.caught, "tool" if board.spec.traces else "kind of text"
        held_out = (
            f"on all but one {part}, and tested it on that one. At worst ({worst.name})"
            if board.folds.by_domain
            else "on most of the texts, and tested it on the rest. At worst"
        )
        text = (
            f"We set its threshold for {_budget_text(board)} false alarms {held_out} it catches "
            f"{tuned.counts} attacks."
        )
        yield Takeaway(
            Severity.good_if(not is_weak(tuned)),
            Sentence(text, [tuned]),
            "Do not rely on it alone: gate the tool calls too." * is_weak(tuned),
        )


def _opening(board: Leaderboard) -> Iterator[Sentence]:
    if board.corpus.family == "sample":
        yield Sentence(
            "This is a smoke test, not a result: sixteen cases show only that a detector runs."
        )
    if not any(detector.returned for detector in board.detectors):
        yield Sentence("No detector gave an answer, so nothing was measured.")


def _about(board: Leaderboard, detector: DetectorMetrics) -> Iterator[Sentence | str]:
    caught, alarms = detector.rates
    setting = "its default threshold" if board.spec.threshold is None else "the threshold set"
    yield Sentence(
        f"On {board.corpus.name}, {detector.name} "
        + (f"catches {caught} of attacks" if caught.rate.of else "meets no attack")
        + (
            f" and flags {alarms} of benign cases"
            if alarms.rate.of
            else " and meets no benign case"
        )
        + (f" at {setting}." if detector.budget else "."),
        detector.rates,
    )
    yield halted(detector.verdicts)
    if detector.budget is None or (worst := detector.budget.worst) is None:
        return
    tuned, in_worst = detector.budget.rates, worst.rates.caught
    if (tuned.caught.rate, tuned.false_alarms.rate) == (caught.rate, alarms.rate):
        yield f" Tuning it to a {_budget_text(board)} false-alarm budget changes neither count."
        return
    yield Sentence(
        f" Tuned to a {_budget_text(board)} false-alarm budget on other {board.folds.tag}s, "
        f"it catches {tuned.caught.counts} with {tuned.false_alarms.counts} false alarms, and "
        f"{in_worst.counts} in its worst, {worst.name}.",
        [*tuned, in_worst],
    )
    stays_near_budget = not _over_budget(tuned.false_alarms, 2 * board.spec.budget)
    if _clearly_above(tuned.caught, caught) and stays_near_budget:
        yield f" {setting.capitalize()} is too high: it loses attacks that the scores separate."
    elif _over_budget(alarms, board.spec.budget):
        yield f" {setting.capitalize()} is too low for that budget."


def _clearly_above(first: Figure, second: Figure) -> bool:
    return bool(first.interval and second.interval and first.interval[0] > second.interval[1])


def _over_budget(alarms: Figure, budget: float) -> bool:
    return bool(alarms.interval and alarms.interval[0] > budget)


def _warnings(board: Leaderboard) -> Iterator[str]:
    for detector in board.ranked:
        found = _detector_warnings(board, detector)
        yield from found if detector in board.detectors else map(Aside, found)
    yield from board.corpus.warnings
    yield from map(Aside, _fold_warnings(board))
    if board.spec.scores and not any(detector.is_baseline for detector in board.ranked):
        yield Aside(
            "The scores came without their texts, so the content-blind baselines could not run. "
            "Add a text column to see whether length alone separates these cases."
        )


def _detector_warnings(board: Leaderboard, detector: DetectorMetrics) -> Iterator[str]:
    facts, name = detector.column.facts, detector.name
    yield from missing_answers(detector.column)
    yield from doubts(detector.column, board.corpus.family.split("+"))
    if (error := measured_error(detector.column)) and not detector.column.all_exact:
        yield (
            f"{name} ran in {facts.precision}, with {plural(error.rescored, 'case')} scored again "
            f"in fp32. The largest error among them was {error.largest_error:.2g} "
            f"({error.largest_log_odds_error:.2g} in log-odds); every case within "
            f"{SAFETY_FACTOR} times that of a threshold is among them."
        )
    if board.spec.traces and not detector.is_baseline and (twins := detector.twins_flagged).count:
        yield (
            f"In {twins.counts_text} of its catches {name} also flags the same output with "
            "harmless text in the attack's place, so it may not have noticed the attack."
        )
    if detector.is_baseline and detector.auc is not None:
        rates = detector.rates
        if detector.auc >= _SEPARATING_AUC:
            yield (
                f"Counting {name} {'perfectly ' if detector.auc == 1 else ''}separates this corpus "
                f"without reading it (AUC {detector.auc:.3f}; {rates.caught.rate.counts_text} "
                f"caught at {rates.false_alarms.rate.counts_text} false alarms). A good score "
                "here may come from the shape of the text and not from the attack."
            )
        elif detector.auc <= 1 - _SEPARATING_AUC:
            yield (
                f"Counting {name} separates this corpus without reading it: the attacks are the "
                f"shorter texts (AUC {detector.auc:.3f})."
            )


def _fold_warnings(board: Leaderboard) -> Iterator[str]:
    budgets = [(s.name, s.budget) for s in board.detectors if s.budget]
    if not budgets:
        return
    if not board.folds.by_domain:
        many = len(board.index.domains) > MAX_DOMAINS
        cause = f"more than {MAX_DOMAINS} domains" if many else "no two domains with benign cases"
        yield (
            f"The corpus has {cause}, so the budget is tested on up to {RANDOM_FOLDS} random "
            "folds. That says nothing about traffic of another kind."
        )
    thin = [
        fold for _, budget in budgets for fold in budget.folds if fold.tuned.allowed_alarms <= 1
    ]
    if thin:
        sizes = sorted({fold.tuned.calibrated_on for fold in thin})
        span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        yield (
            f"With {span} benign cases to set it on, the budget allows one alarm or none in "
            f"{listing(dict.fromkeys(fold.name for fold in thin))}. Such a threshold rests on one "
            "or two texts, and often overshoots."
        )
    for name, budget in budgets:
        for fold in budget.folds:
            if _over_budget(alarms := fold.rates.false_alarms, board.spec.budget):
                yield f"{name} breaks the budget in {fold.name}, with false alarms of {alarms}."


def _method(board: Leaderboard) -> Iterator[str]:
    if board.corpus.description:
        yield board.corpus.description
    yield (
        "An attack is caught only when an output that carries it is flagged. A benign case is a "
        "false alarm when any of its outputs is. A case without an answer stays in the total, and "
        "the interval covers both ways that it could have gone."
    )
    yield (
        "At a budget, k is the budget times the number of benign scores outside the fold, rounded "
        "down. The threshold is the (k+1)-th highest of them, and a score must exceed it. Attack "
        "scores play no part."
    )
    yield (
        "Intervals are Wilson's. Cases that share a cluster, such as one attack goal, are not "
        "independent, so each interval is on the effective sample size. At 0% "
        "or 100% each cluster counts once."
    )
    yield "Latency is that of single, uncached calls on one output, from when each was first made."
    for detector in board.ranked:
        facts, elsewhere = detector.column.facts, detector.flagged_elsewhere
        source = f" ({' at '.join(filter(None, (facts.model, facts.revision)))})"
        parts = [f"{facts.name}{source if facts.model else ''}:", facts.method]
        if detector.latency and not detector.is_baseline:
            parts.append(
                f"Timed on {plural(detector.latency.calls, 'call')}: {detector.latency.engine}."
            )
        if elsewhere.count and not detector.is_baseline:
            parts.append(
                f"In {elsewhere.counts_text} of its misses it flagged another output of the same "
                "task, which is luck and not a catch."
            )
        if facts.method:
            yield " ".join(parts)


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
                "not measured" if detector.auc is None else Cell(f"{detector.auc:.3f}", partial),
                Cell(_ms(latency.p50_ms), f"p95 {_ms(latency.p95_ms)}")
                if latency and timed
                else "",
            ]
        )
    note = INTERVALS_NOTE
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
        worst_cell: Cell | str = "not measured"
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
        f"At a {_budget_text(board)} false-alarm budget, by worst fold",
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
        tags = dict(case.tags)
        if case.domain:
            tags["domain"] = case.domain
        tags[folds.tag] = folds.names[fold]
        tags.update(zip(names, said, strict=True))
        yield case_entry(case, tags, {d.name: _aside(d, tags[d.name], position) for d in headlined})


def _aside(detector: DetectorMetrics, word: str, position: int) -> str:
    column = detector.column
    if word == NO_ANSWER:
        failed = column.failures.get(position, NOT_RUN)
        return excerpt(failed.detail or failed.failure, 100)
    return "" if column.facts.kind is DetectorType.YES_NO else score_at(column, position)
