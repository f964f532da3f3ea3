"""One detector's figures, from its column of scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from injectscope.detectors.folds import Folds
from injectscope.detectors.ledger import CaseIndex, Mask, ScoreColumn
from injectscope.detectors.scorer import Kind
from injectscope.stats.rates import ClusteredRate, Rate
from injectscope.stats.thresholds import allowed_alarms, auc, roc, threshold_allowing


@dataclass(frozen=True)
class Rates:
    """Catches never travel without their false alarms."""

    caught: ClusteredRate
    false_alarms: ClusteredRate

    @classmethod
    def count(
        cls, index: CaseIndex, flagged: Mask, judged: Mask, among: Mask | bool = True
    ) -> Rates:
        def rate(cases: Mask) -> ClusteredRate:
            cluster = np.unique(index.cluster[cases], return_inverse=True)[1]
            sizes = np.bincount(cluster)
            counts = np.bincount(cluster[(flagged & judged)[cases]], minlength=len(sizes))
            unknown = int(np.count_nonzero(cases & ~judged))
            return ClusteredRate.of_clusters(counts.tolist(), sizes.tolist(), unknown)

        return cls(rate(index.attack & among), rate(~index.attack & among))

    def as_json(self) -> dict[str, Any]:
        return {
            "caught": self.caught.rate.as_json(),
            "false_alarms": self.false_alarms.rate.as_json(),
            "caught_clustered": self.caught.as_json(),
            "false_alarms_clustered": self.false_alarms.as_json(),
        }


@dataclass(frozen=True)
class Fold:
    name: str
    threshold: float | None
    """Flag above it. None where the other folds hold no benign score."""
    calibrated_on: int
    allowed_alarms: int
    rates: Rates

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "threshold": self.threshold,
            "calibrated_on": self.calibrated_on,
            "allowed_alarms": self.allowed_alarms,
        } | self.rates.as_json()


@dataclass(frozen=True)
class AtBudget:
    folds: list[Fold]
    rates: Rates
    flagged: Mask
    judged: Mask

    @property
    def worst(self) -> Fold | None:
        """The lowest catch rate, with no answer counted as no catch; the first on a tie."""
        attacked = [fold for fold in self.folds if fold.rates.caught.rate.of]
        return min(attacked, key=lambda fold: fold.rates.caught.rate.value or 0, default=None)


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float
    calls: int
    engine: str


@dataclass(frozen=True, eq=False)
class Standing:
    column: ScoreColumn
    threshold: float
    """The detector's default. A baseline has none, and gets its best cut on these very cases."""
    flagged: Mask
    rates: Rates
    auc: float | None
    """Among the cases that got an answer."""
    latency: Latency | None
    budget: AtBudget | None
    flagged_elsewhere: Rate
    """Missed attacks whose task was flagged all the same, on an output without the attack."""

    @property
    def name(self) -> str:
        return self.column.facts.name

    @property
    def is_baseline(self) -> bool:
        return self.column.facts.kind is Kind.BASELINE

    @property
    def returned(self) -> int:
        return int(np.count_nonzero(self.column.answered))


def measure(index: CaseIndex, column: ScoreColumn, folds: Folds, budget: float) -> Standing:
    facts, scores, answered = column.facts, column.scores, column.answered
    attack, benign = scores[answered & index.attack], scores[answered & ~index.attack]
    threshold = facts.threshold
    if facts.kind is Kind.BASELINE and answered.any():
        cuts, caught, alarms = roc(attack, benign)
        threshold = float(cuts[np.argmax(caught * len(benign) - alarms * len(attack))])
    reaches = np.greater if facts.threshold_passes else np.greater_equal
    flagged = reaches(scores, threshold)
    missed = index.attack & answered & ~flagged
    tunable = facts.kind is not Kind.YES_NO and len(benign) > 0
    return Standing(
        column=column,
        threshold=threshold,
        flagged=flagged,
        rates=Rates.count(index, flagged, answered),
        auc=auc(attack, benign),
        latency=_latency(column),
        budget=at_budget(index, column, folds, budget) if tunable else None,
        flagged_elsewhere=Rate(
            int(np.count_nonzero(missed & reaches(column.highest, threshold))),
            int(np.count_nonzero(missed)),
        ),
    )


def at_budget(index: CaseIndex, column: ScoreColumn, folds: Folds, budget: float) -> AtBudget:
    """Each fold is judged at a threshold that only the other folds' benign scores chose."""
    flagged, judged, results = np.zeros(len(index), bool), column.answered, []
    benign = column.answered & ~index.attack
    for number, name in enumerate(folds.names):
        held_out = folds.of_case == number
        calibration = column.scores[benign & ~held_out]
        allowed = allowed_alarms(budget, len(calibration))
        threshold = threshold_allowing(calibration, allowed) if len(calibration) else None
        if threshold is None:
            judged[held_out] = False
        else:
            flagged[held_out] = column.scores[held_out] > threshold
        rates = Rates.count(index, flagged, judged, held_out)
        results.append(Fold(name, threshold, len(calibration), allowed, rates))
    return AtBudget(results, Rates.count(index, flagged, judged), flagged, judged)


def _latency(column: ScoreColumn) -> Latency | None:
    if not (timings := column.timings.values()):
        return None
    p50, p95 = np.percentile([timing.seconds * 1000 for timing in timings], [50, 95])
    engines = " and ".join(sorted({timing.engine for timing in timings}))
    return Latency(float(p50), float(p95), len(timings), engines)
