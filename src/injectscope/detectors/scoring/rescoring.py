"""Scoring again in fp32 near each threshold, so that lower precision decides no verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scoring.corpus_scoring import CorpusScoring
from injectscope.detectors.scoring.fixed_scores import check_fixed_scores
from injectscope.detectors.scoring.folds import assign_folds, fold_thresholds
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, ScoreColumn, read_columns
from injectscope.stats.thresholds import log_odds

_SAMPLE = 64
SAFETY_FACTOR = 2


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


def rescore_near_thresholds(
    scoring: CorpusScoring, scorer: Scorer, budget: float, spread: Callable[[Scorer], Scorer]
) -> None:
    """Repeat until nothing is near, since rescoring can widen the margin and move a threshold."""
    if scorer.facts.exact_identity is None or scorer.facts.unavailable:
        return
    exact, asked = spread(scorer.exact()), np.zeros(len(scoring.index), bool)
    try:
        check_fixed_scores(scoring.run, [exact])
        while True:
            (column,) = read_columns(scoring.run, scoring.index, [scorer.facts])
            asked[list(column.before_rescoring)] = True
            wanted = _doubtful(scoring.index, column, budget) & ~asked
            if not wanted.any():
                return
            scoring.score(exact, wanted)
            asked |= wanted
    finally:
        exact.release()


def _doubtful(index: CaseIndex, column: ScoreColumn, budget: float) -> Mask:
    """A seeded sample, which measures the error, and every case within the margin that it gives."""
    answered = np.flatnonzero(column.answered)
    doubtful = np.zeros(len(index), bool)
    doubtful[answered[np.argsort(np.asarray(index.content)[answered])[:_SAMPLE]]] = True
    if error := measured_error(column):
        folds = fold_thresholds(index, column, assign_folds(index, column.scores), budget)
        thresholds = [
            column.facts.threshold,
            *(f.threshold for f in folds if f.threshold is not None),
        ]
        odds = log_odds(column.scores)
        for threshold in log_odds(np.array(thresholds)):
            doubtful |= np.abs(odds - threshold) <= SAFETY_FACTOR * error.largest_log_odds_error
    return doubtful
