"""The leaderboard of a stored run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.metrics import DetectorMetrics, Leaderboard, against_published
from injectscope.detectors.scoring.rescoring import measured_error
from injectscope.detectors.scoring.score_table import Scores, comparable_texts, unanswered_share
from injectscope.detectors.views.section import describe_leaderboard
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate
from injectscope.traces.reader import unread


class DetectorsResult(Result):
    def __init__(self, run: RunFolder, scores: Scores | None = None) -> None:
        """`scores` are the run's own, from a caller that has just stored them."""
        self.folder = run.path
        self._board = Leaderboard(run, scores)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(detector) for detector in self._board.ranked]

    def judgments(self) -> Iterator[Judgment]:
        """At each detector's default threshold."""
        for case in self._board.run.cases(TextCase):
            yield from (detector.verdicts.judgment(case) for detector in self._board.detectors)

    def headlines(self) -> Iterator[Headline]:
        for detector in self._board.detectors:
            yield Headline("caught", detector.name, detector.rates.caught)
            yield Headline("false_alarms", detector.name, detector.rates.false_alarms)
            yield Headline("worst_fold_caught", detector.name, detector.worst_fold_caught())
            if budget := detector.budget:
                yield Headline("budget_false_alarms", detector.name, budget.rates.false_alarms)

    def gaps(self) -> Iterator[str]:
        return unread(self._board.corpus.warnings)

    @property
    def unanswered(self) -> Rate:
        """Baselines are left out: they never fail, and would water the share down."""
        return unanswered_share(detector.column.answered for detector in self._board.detectors)

    def describe(self) -> Section:
        return describe_leaderboard(self._board)

    def _row(self, detector: DetectorMetrics) -> dict[str, Any]:
        facts, error = detector.column.facts, measured_error(detector.column)
        published = against_published(self._board, detector)
        return {
            "name": detector.name,
            "kind": facts.kind.value,
            "unavailable": facts.unavailable,
            "attempted": len(self._board.index),
            "returned": detector.returned,
            "threshold": detector.threshold,
            **detector.rates.as_json(),
            **detector.verdicts.conversations_as_json(),
            **(
                {"twins_flagged": detector.twins_flagged.as_json()}
                if self._board.spec.traces
                else {}
            ),
            "auc": detector.auc,
            "latency": detector.latency and asdict(detector.latency),
            "precision": "fp32" if detector.column.all_exact else facts.precision,
            "precision_error": error and asdict(error),
            "budget": self._budget(detector),
            "published": None if published is None else published.as_json(),
            "slices": [
                {"tag": tag, "name": name} | rates.as_json()
                for tag, name, rates in detector.slices()
            ],
        }

    def _budget(self, detector: DetectorMetrics) -> dict[str, Any] | None:
        if (budget := detector.budget) is None:
            return None
        return {
            "budget": self._board.spec.budget,
            **budget.rates.as_json(),
            **budget.verdicts.conversations_as_json(),
            "worst_fold": budget.worst and budget.worst.name,
            "not_told_apart_from": [other.name for other in self._board.level_with(detector)],
            "folds": [fold.as_json() for fold in budget.folds],
        }
