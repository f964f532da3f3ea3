"""The leaderboard in sentences: findings, warnings and method."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from injectscope.core.text import listing, plural
from injectscope.detectors.metrics import DetectorMetrics, Leaderboard, against_published
from injectscope.detectors.scoring.rescoring import SAFETY_FACTOR, measured_error
from injectscope.detectors.scoring.verdicts import (
    MAX_DOMAINS,
    RANDOM_FOLDS,
    caveats,
    missing_answers,
    one_score,
)
from injectscope.detectors.views.cases import halted
from injectscope.report.section import Aside, Sentence, Severity, Takeaway
from injectscope.stats.figures import Figure

_DETECTORS_IN_FINDINGS = 3
_SEPARATING_AUC = _DEPENDABLE = 0.9


def budget_text(board: Leaderboard) -> str:
    return f"{board.spec.budget * 100:g}%"


def findings(board: Leaderboard) -> Iterator[Sentence]:
    yield from _opening(board)
    answering = [detector for detector in board.detectors if detector.returned]
    for detector in answering[:_DETECTORS_IN_FINDINGS]:
        yield Sentence.of(*_about(board, detector))
    if rest := answering[_DETECTORS_IN_FINDINGS:]:
        yield Sentence(f"The tables also hold {plural(len(rest), 'more detector')}.")
    for detector in answering:
        if counts := against_published(board, detector):
            yield Sentence(counts.sentence(detector.name))


def takeaways(board: Leaderboard) -> Iterator[Takeaway]:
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
        Severity.MEDIUM if over or _is_weak(caught) else Severity.GOOD,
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
            f"We set its threshold for {budget_text(board)} false alarms {held_out} it catches "
            f"{tuned.counts} attacks."
        )
        yield Takeaway(
            Severity.MEDIUM if _is_weak(tuned) else Severity.GOOD,
            Sentence(text, [tuned]),
            "Do not rely on it alone: gate the tool calls too." * _is_weak(tuned),
        )


def _is_weak(caught: Figure) -> bool:
    return (caught.rate.value or 0) < _DEPENDABLE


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
        yield f" Tuning it to a {budget_text(board)} false-alarm budget changes neither count."
        return
    yield Sentence(
        f" Tuned to a {budget_text(board)} false-alarm budget on other {board.folds.tag}s, "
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


def warnings(board: Leaderboard) -> Iterator[str]:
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
    yield from one_score(detector.column)
    yield from caveats(facts, board.corpus.family.split("+"))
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


def method(board: Leaderboard) -> Iterator[str]:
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
