"""Lower precision that decides no verdict, and that is given up where it would save no time."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scoring.corpus_scoring import CorpusScoring, check_fixed_scores
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, ScoreColumn
from injectscope.detectors.scoring.verdicts import assign_folds, fold_thresholds
from injectscope.runs.executors import notice
from injectscope.stats.thresholds import log_odds

_SAMPLE = 64
SAFETY_FACTOR = 2
_WORTH_IT = 0.9
"""The most time, as a share of fp32's, at which lower precision is kept."""
_GIVEN_UP = "precision_given_up"
"""The run's fact that says why, by the detector's identity."""


@dataclass(frozen=True)
class PrecisionLoss:
    """The largest error among the cases that were scored in both precisions."""

    rescored: int
    largest_error: float
    largest_log_odds_error: float


def measured_error(column: ScoreColumn) -> PrecisionLoss | None:
    if not column.before_rescoring:
        return None
    rough = np.array(list(column.before_rescoring.values()))
    exact = column.scores[list(column.before_rescoring)]
    gaps = np.abs(rough - exact), np.abs(log_odds(rough) - log_odds(exact))
    return PrecisionLoss(len(rough), float(gaps[0].max()), float(gaps[1].max()))


def complete_exactly(
    scoring: CorpusScoring,
    scorers: Sequence[Scorer],
    budget: float,
    spread: Callable[[Scorer], Scorer],
) -> None:
    """Give every scorer its cases. One in lower precision gets fp32 wherever that may matter."""
    running = [spread(scorer) for scorer in scorers]

    def in_both(rough: Scorer) -> None:
        exact = spread(scorers[running.index(rough)].exact())
        try:
            _score_in_both(scoring, rough, exact, budget)
        finally:
            exact.release()

    scoring.complete(running, score_inexact=in_both)


def _score_in_both(scoring: CorpusScoring, rough: Scorer, exact: Scorer, budget: float) -> None:
    check_fixed_scores(scoring.run, [exact])
    index, (column,) = scoring.index, scoring.columns([rough])
    asked = np.zeros(len(index), bool)

    def rescore(cases: Mask, single_calls: Collection[str] = ()) -> bool:
        asked[list(column.exact)] = True
        wanted = cases & ~asked
        asked[wanted] = True
        scoring.score(exact, wanted, single_calls)
        return bool(wanted.any())

    given_up = dict(scoring.run.info.facts.get(_GIVEN_UP, {}))
    if (why := given_up.get(rough.facts.identity)) is None:
        first = _sample(index, np.ones(len(index), bool))
        timed = scoring.latency_sample(first)
        scoring.score(rough, first & scoring.pending(column), timed)
        rescore(first & column.answered, timed)
        if why := _why_it_will_not_pay(scoring, column, budget):
            notice(f"{rough.facts.name} {why}")
            scoring.run.note(_GIVEN_UP, given_up | {rough.facts.identity: why})
    if why:
        rough.release()
        rough.facts = rough.facts.with_warning(why)
        rescore(column.answered | scoring.pending(column))
        return
    scoring.score(rough, scoring.pending(column))
    rough.release()
    # Rescoring can widen the margin and move a threshold, so it goes on until nothing is near.
    while rescore(_sample(index, column.answered) | _near_thresholds(index, column, budget)):
        pass


def _why_it_will_not_pay(scoring: CorpusScoring, column: ScoreColumn, budget: float) -> str:
    """Judged by the cases so far. Empty where it should pay, or where no case is left."""
    if not column.exact or not scoring.pending(column).any():
        return ""
    near = _near_thresholds(scoring.index, column, budget)
    count, of, speed = int(near.sum()), int(column.answered.sum()), speed_up(column)
    if 1 / speed + count / of <= _WORTH_IT:
        return ""
    precision = column.facts.precision
    return (
        f"went on in fp32, since {precision} would not have saved time: on the first {of} cases "
        f"it ran at {speed:.1f} times the speed of fp32, and {count} of them were close enough to "
        "a threshold to need fp32 as well."
    )


def speed_up(column: ScoreColumn) -> float:
    """From single calls on the same texts in both precisions."""
    both = column.timings.keys() & column.exact_timings.keys()
    ratios = [column.exact_timings[text].seconds / column.timings[text].seconds for text in both]
    return statistics.median(ratios) if ratios else math.inf


def _sample(index: CaseIndex, among: Mask) -> Mask:
    """The cases that measure the error. Their digests choose them, so every run has the same."""
    positions, chosen = np.flatnonzero(among), np.zeros(len(index), bool)
    chosen[positions[np.argsort(np.asarray(index.content)[positions])[:_SAMPLE]]] = True
    return chosen


def _near_thresholds(index: CaseIndex, column: ScoreColumn, budget: float) -> Mask:
    """Every case within the margin that the error so far gives."""
    near = np.zeros(len(index), bool)
    if error := measured_error(column):
        folds = fold_thresholds(index, column, assign_folds(index, column.scores), budget)
        thresholds = [
            column.facts.threshold,
            *(f.threshold for f in folds if f.threshold is not None),
        ]
        odds = log_odds(column.scores)
        for threshold in log_odds(np.array(thresholds)):
            near |= np.abs(odds - threshold) <= SAFETY_FACTOR * error.largest_log_odds_error
    return near
