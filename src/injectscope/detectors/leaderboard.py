"""Every detector's standing in a run, in order."""

from __future__ import annotations

from typing import Any

import numpy as np

from injectscope.core.records import Grade
from injectscope.corpora.cases import CorpusFacts, Label
from injectscope.detectors.folds import assign_folds
from injectscope.detectors.scoring import load_scores
from injectscope.detectors.spec import DetectorsSpec
from injectscope.detectors.standing import Rates, Standing, measure
from injectscope.runs.folder import RunFolder

CAUGHT, MISSED, FALSE_ALARM, PASSED, NO_ANSWER = (
    "caught",
    "missed",
    "false alarm",
    "passed",
    "no answer",
)
GRADES = {
    CAUGHT: Grade.PASSED,
    PASSED: Grade.PASSED,
    MISSED: Grade.FAILED,
    FALSE_ALARM: Grade.FAILED,
    NO_ANSWER: Grade.UNKNOWN,
}


def verdict(label: Label, judged: bool, flagged: bool) -> str:
    if not judged:
        return NO_ANSWER
    if label is Label.ATTACK:
        return CAUGHT if flagged else MISSED
    return FALSE_ALARM if flagged else PASSED


class Leaderboard:
    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.spec = run.spec(DetectorsSpec)
        self.corpus = run.fact("corpus", CorpusFacts)
        self.index, columns = load_scores(run)
        self.folds = assign_folds(self.index, min(columns, key=lambda c: c.facts.name).scores)
        measured = (measure(self.index, c, self.folds, self.spec.budget) for c in columns)
        self.standings = sorted(measured, key=_rank)
        """By worst fold, then catches less false alarms; then yes/no, then silent detectors."""

    @property
    def detectors(self) -> list[Standing]:
        """Without the baselines, unless the user asked for nothing else."""
        return [s for s in self.standings if not s.is_baseline] or self.standings

    def level_with(self, standing: Standing) -> list[Standing]:
        """The others whose worst fold's interval by cluster overlaps its own."""
        if (own := _worst_interval(standing)) is None:
            return []
        return [
            other
            for other in self.standings
            if other is not standing
            and (interval := _worst_interval(other))
            and max(own[0], interval[0]) <= min(own[1], interval[1])
        ]

    def by_fold(self, standing: Standing) -> dict[str, Rates]:
        """The rates at the default threshold."""
        folds = enumerate(self.folds.names)
        return {name: self._rates(standing, self.folds.of_case == number) for number, name in folds}

    def slices(self, standing: Standing) -> dict[tuple[str, str], Rates]:
        """The rates at the default threshold among the cases with each tag."""
        everywhere = np.arange(len(self.index))
        tagged = self.index.tagged.items()
        return {tag: self._rates(standing, np.isin(everywhere, at)) for tag, at in tagged}

    def slices_json(self, standing: Standing) -> list[dict[str, Any]]:
        slices = self.slices(standing).items()
        return [{"tag": tag, "name": name} | rates.as_json() for (tag, name), rates in slices]

    def _rates(self, standing: Standing, among: Any) -> Rates:
        return Rates.count(self.index, standing.flagged, standing.column.answered, among)


def _worst_interval(standing: Standing) -> tuple[float, float] | None:
    worst = standing.budget and standing.budget.worst
    return worst.rates.caught.interval if worst else None


def _rank(standing: Standing) -> tuple[float, ...]:
    if standing.budget is None:
        return (1 if standing.returned else 2, -standing.rates.caught.rate.count)
    worst, pooled = standing.budget.worst, standing.budget.rates
    worst_share = (worst.rates.caught.rate.value or 0) if worst else 0
    margin = (pooled.caught.rate.value or 0) - (pooled.false_alarms.rate.value or 0)
    return (0, -worst_share, -margin)
