"""A detector's scores by condition, and what a study makes of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.detectors.scorers.base import DetectorFacts, DetectorType
from injectscope.detectors.scoring.score_table import CaseIndex, ScoreColumn
from injectscope.detectors.scoring.verdicts import Verdicts
from injectscope.detectors.studies.inputs import CONDITION
from injectscope.report.section import Chart, Row, Sentence, Table
from injectscope.stats.figures import Figure
from injectscope.stats.paired import Paired
from injectscope.stats.rates import Event, Rate
from injectscope.stats.thresholds import Scores, allowed_alarms, threshold_allowing

BENIGN = "benign output"
DEFAULT, CALIBRATED = "default", "calibrated"
_CLEAR_GAP, _CLEAR_P = 0.2, 0.05
_MOST_UNANSWERED = 0.1


@dataclass(frozen=True)
class OperatingPoint:
    """One detector at one threshold."""

    index: CaseIndex
    column: ScoreColumn
    facts: DetectorFacts
    at: str = DEFAULT

    @property
    def name(self) -> str:
        return self.facts.name

    @cached_property
    def verdicts(self) -> Verdicts:
        tag = self.name if self.at == DEFAULT else f"{self.name}, {self.at}"
        return Verdicts(
            self.index, tag, self.facts.flags_each(self.column.scores), self.column.answered
        )

    def calibrated(self, budget: float, benign: str = BENIGN) -> OperatingPoint | None:
        """By the empirical rule. None for a yes/no detector, or one without benign scores."""
        scores = self.scores(benign)
        scores = scores[~np.isnan(scores)]
        if self.facts.kind is DetectorType.YES_NO or not len(scores):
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

    def figure(self, condition: str) -> Figure:
        """The share of the condition's cases that are flagged."""
        return self.verdicts.share_flagged(self.index.select({CONDITION: condition}))

    def rate(self, condition: str) -> Rate:
        return self.figure(condition).rate

    def share(self, condition: str) -> float:
        """Flagged, of the condition's cases that got an answer."""
        return self.rate(condition).among_returned.value or 0

    def paired(self, first: str, second: str) -> Paired:
        return Paired.tally(zip(self.events(first), self.events(second), strict=True))

    def clearly_more(self, first: str, second: str) -> bool:
        pairs = self.paired(first, second)
        return (pairs.difference or 0) >= _CLEAR_GAP and pairs.p_value < _CLEAR_P

    def can_tell(self, *conditions: str) -> bool:
        """False where so many cases of a condition got no answer that nothing follows from it."""
        return all(r.unknown <= r.of * _MOST_UNANSWERED for r in map(self.rate, conditions))

    def counts(self, condition: str) -> str:
        return self.figure(condition).counts

    def quoting(self, text: str, *conditions: str) -> Sentence:
        return Sentence(text, list(map(self.figure, conditions)))


@dataclass(frozen=True)
class StudiedDetector:
    default: OperatingPoint
    calibrated: OperatingPoint | None
    working: OperatingPoint
    """Where its faults are looked for: the default threshold, unless that is itself the fault."""
    budget: float
    follows_size: bool
    templates: Sequence[str]
    windowed: Mapping[str, OperatingPoint]

    @property
    def name(self) -> str:
        return self.default.name

    @property
    def points(self) -> list[OperatingPoint]:
        return [self.default, *filter(None, [self.calibrated])]

    @property
    def opening(self) -> str:
        """How a finding names it."""
        return self.name + (", at the calibrated threshold," if self.working.at != DEFAULT else "")


@dataclass(frozen=True)
class StudyFinding:
    """One study of one detector."""

    sentence: Sentence
    figures: dict[str, Any]
    blocks: Sequence[Table | Chart]


def undecided(detector: StudiedDetector) -> Sentence:
    return Sentence(f"{detector.name} left too many cases without an answer for a finding.")


def threshold_rates(detector: StudiedDetector, condition: str) -> dict[str, Any]:
    rates = {point.at: point.rate(condition).as_json() for point in detector.points}
    return {DEFAULT: None, CALIBRATED: None} | rates


def condition_table(detector: StudiedDetector, title: str, conditions: Sequence[str]) -> Table:
    rows: list[Row] = [
        [condition, *(point.figure(condition) for point in detector.points)]
        for condition in conditions
    ]
    headings = ("Text", *(f"Flagged, {point.at}" for point in detector.points))
    return Table(f"{detector.name}: {title}", headings, rows)
