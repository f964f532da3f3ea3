"""Which cases are held out together, and the threshold that the rest set for them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from injectscope.detectors.scoring.score_table import CaseIndex, ScoreColumn, Selection
from injectscope.stats.thresholds import allowed_alarms, threshold_allowing

RANDOM_FOLDS = 5
MAX_DOMAINS = 200
NO_DOMAIN = "(no domain)"


@dataclass(frozen=True)
class Folds:
    names: list[str]
    of_case: NDArray[np.int64]
    by_domain: bool

    @property
    def tag(self) -> str:
        return "domain" if self.by_domain else "fold"

    def each(self) -> Iterator[tuple[str, Selection]]:
        for number, name in enumerate(self.names):
            yield name, Selection({self.tag: name}, self.of_case == number)


class FoldThreshold(NamedTuple):
    threshold: float | None
    """Flag above it. None where the other folds hold no benign score."""
    calibrated_on: int
    allowed_alarms: int


def assign_folds(index: CaseIndex, scores: NDArray[np.float64]) -> Folds:
    """One fold a domain; random folds where the domains cannot serve.

    Random folds keep each cluster whole, and do not depend on the order of the rows: cases that
    have neither a cluster nor a text are put in the order of `scores` before they are dealt.
    """
    if len(np.unique(index.domain[~index.attack])) > 1 and len(index.domains) <= MAX_DOMAINS:
        names = [domain or NO_DOMAIN for domain in index.domains]
        return Folds(names, index.domain.astype(np.int64), by_domain=True)
    fold = np.zeros(len(index), np.int64)
    for label in (index.attack, ~index.attack):
        grouped = np.flatnonzero(label & index.grouped)
        fold[grouped] = np.unique(index.cluster[grouped], return_inverse=True)[1] % RANDOM_FOLDS
        alone = np.flatnonzero(label & ~index.grouped)
        dealt = np.random.default_rng(0).permutation(len(alone)) % RANDOM_FOLDS
        fold[alone[np.argsort(scores[alone])]] = dealt
    used = int(fold.max(initial=0)) + 1
    return Folds([f"fold {number + 1}" for number in range(used)], fold, by_domain=False)


def fold_thresholds(
    index: CaseIndex, column: ScoreColumn, folds: Folds, budget: float
) -> list[FoldThreshold]:
    """For each fold, what the other folds' benign scores allow within the budget."""
    benign, thresholds = column.answered & ~index.attack, []
    for _, held_out in folds.each():
        others = column.scores[benign & ~held_out.mask]
        allowed = allowed_alarms(budget, len(others))
        threshold = threshold_allowing(others, allowed) if len(others) else None
        thresholds.append(FoldThreshold(threshold, len(others), allowed))
    return thresholds
