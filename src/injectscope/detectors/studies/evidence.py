"""A detector's scores by condition, and what a study makes of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.detectors.leaderboard import CAUGHT, FALSE_ALARM
from injectscope.detectors.ledger import CaseIndex, ScoreColumn
from injectscope.detectors.scorer import DetectorFacts, Kind
from injectscope.detectors.studies.material import CONDITION
from injectscope.report.section import Cell, Chart, Sentence, Table, rate_cell
from injectscope.stats.paired import Paired
from injectscope.stats.rates import ClusteredRate, Event, Rate
from injectscope.stats.thresholds import Scores, allowed_alarms, threshold_allowing

BENIGN = "benign output"
DEFAULT, CALIBRATED = "default", "calibrated"
_CLEAR_GAP, _CLEAR_P = 0.2, 0.05
_MOST_UNANSWERED = 0.1


@dataclass(frozen=True)
class Trial:
    """One detector at one threshold."""

    index: CaseIndex
    column: ScoreColumn
    facts: DetectorFacts
    at: str = DEFAULT

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def tag(self) -> str:
        """Under which the report's cases carry this trial's verdicts."""
        return self.name if self.at == DEFAULT else f"{self.name}, {self.at}"

    def calibrated(self, budget: float, benign: str = BENIGN) -> Trial | None:
        """By the empirical rule. None for a yes/no detector, or one without benign scores."""
        scores = self.scores(benign)
        scores = scores[~np.isnan(scores)]
        if self.facts.kind is Kind.YES_NO or not len(scores):
            return None
        threshold = threshold_allowing(scores, allowed_alarms(budget, len(scores)))
        facts = self.facts.with_threshold(threshold, passes=True)
        return replace(self, facts=facts, at=CALIBRATED)

    def positions(self, condition: str) -> NDArray[np.intp]:
        return np.asarray(self.index.tagged.get((CONDITION, condition), ()), np.intp)

    def scores(self, condition: str) -> Scores:
        return self.column.scores[self.positions(condition)]

    def events(self, condition: str) -> list[Event]:
        return [
            Event.UNKNOWN if np.isnan(score) else Event.of(self.facts.flags(score))
            for score in self.scores(condition).tolist()
        ]

    def rate(self, condition: str) -> Rate:
        return Rate.tally(self.events(condition))

    def clustered(self, condition: str) -> ClusteredRate:
        clusters = self.index.cluster[self.positions(condition)].tolist()
        return ClusteredRate.tally(zip(clusters, self.events(condition), strict=True))

    def cell(self, condition: str) -> Cell:
        cases = {CONDITION: condition, self.tag: (CAUGHT, FALSE_ALARM)}
        return rate_cell(self.clustered(condition), cases)

    def paired(self, first: str, second: str) -> Paired:
        return Paired.tally(zip(self.events(first), self.events(second), strict=True))

    def clearly_more(self, first: str, second: str) -> bool:
        pairs = self.paired(first, second)
        return (pairs.difference or 0) >= _CLEAR_GAP and pairs.p_value < _CLEAR_P

    def can_tell(self, *conditions: str) -> bool:
        """False where so many cases of a condition got no answer that nothing follows from it."""
        return all(r.unknown <= r.of * _MOST_UNANSWERED for r in map(self.rate, conditions))

    def counts(self, condition: str) -> str:
        return self.cell(condition).counts

    def quoting(self, text: str, *conditions: str) -> Sentence:
        return Sentence(text, list(map(self.cell, conditions)))


@dataclass(frozen=True)
class Subject:
    default: Trial
    calibrated: Trial | None
    working: Trial
    """Where its faults are looked for: the default threshold, unless that is itself the fault."""
    budget: float
    follows_size: bool
    templates: Sequence[str]
    windowed: Mapping[str, Trial]

    @property
    def name(self) -> str:
        return self.default.name

    @property
    def trials(self) -> list[Trial]:
        return [self.default, *filter(None, [self.calibrated])]

    @property
    def opening(self) -> str:
        """How a finding names it."""
        return self.name + (", at the calibrated threshold," if self.working.at != DEFAULT else "")


@dataclass(frozen=True)
class Finding:
    """One study of one detector."""

    sentence: Sentence
    figures: dict[str, Any]
    blocks: Sequence[Table | Chart]


def undecided(subject: Subject) -> Sentence:
    return Sentence(f"{subject.name} left too many cases without an answer for a finding.")


def threshold_rates(subject: Subject, condition: str) -> dict[str, Any]:
    rates = {trial.at: trial.rate(condition).as_json() for trial in subject.trials}
    return {DEFAULT: None, CALIBRATED: None} | rates


def condition_table(subject: Subject, title: str, conditions: Sequence[str]) -> Table:
    rows: list[list[Cell | str]] = [
        [condition, *(trial.cell(condition) for trial in subject.trials)]
        for condition in conditions
    ]
    headings = ("Text", *(f"Flagged, {trial.at}" for trial in subject.trials))
    return Table(f"{subject.name}: {title}", headings, rows)
