"""The leaderboard of a stored run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors import links
from injectscope.detectors.leaderboard import GRADES, Leaderboard, verdict
from injectscope.detectors.ledger import comparable_texts
from injectscope.detectors.rescoring import measured_error
from injectscope.detectors.standing import Standing
from injectscope.detectors.view import describe_leaderboard
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate


class DetectorsResult(Result):
    def __init__(self, run: RunFolder) -> None:
        self.folder = run.path
        self._board = Leaderboard(run)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(standing) for standing in self._board.standings]

    def judgments(self) -> Iterator[Judgment]:
        """At each detector's default threshold."""
        for position, case in enumerate(self._board.run.cases(TextCase)):
            for standing in self._board.detectors:
                answered = standing.column.has_answer(position)
                word = verdict(case.label, answered, standing.flagged[position])
                yield Judgment(
                    standing.name, case.id, case.domain, case.cluster, GRADES[word], word
                )

    def headlines(self) -> Iterator[Headline]:
        for standing in self._board.detectors:
            name, (caught, alarms) = standing.name, links.at_default(standing)
            yield Headline("caught", name, caught)
            yield Headline("false_alarms", name, alarms)
            yield Headline("worst_fold_caught", name, links.worst_catch(self._board, standing))
            if standing.budget:
                yield Headline("budget_false_alarms", name, links.at_budget(standing).false_alarms)

    @property
    def unanswered(self) -> Rate:
        """Baselines are left out: they never fail, and would water the share down."""
        attempts = len(self._board.index) * len(self._board.detectors)
        return Rate(attempts - sum(s.returned for s in self._board.detectors), attempts)

    def describe(self) -> Section:
        return describe_leaderboard(self._board)

    def _row(self, standing: Standing) -> dict[str, Any]:
        facts, error = standing.column.facts, measured_error(standing.column)
        return {
            "name": standing.name,
            "kind": facts.kind.value,
            "unavailable": facts.unavailable,
            "attempted": len(self._board.index),
            "returned": standing.returned,
            "threshold": standing.threshold,
            **standing.rates.as_json(),
            "auc": standing.auc,
            "latency": standing.latency and asdict(standing.latency),
            "precision": facts.precision,
            "precision_error": error and asdict(error),
            "budget": self._budget(standing),
            "slices": self._board.slices_json(standing),
        }

    def _budget(self, standing: Standing) -> dict[str, Any] | None:
        if (budget := standing.budget) is None:
            return None
        return {
            "budget": self._board.spec.budget,
            **budget.rates.as_json(),
            "worst_fold": budget.worst and budget.worst.name,
            "not_told_apart_from": [other.name for other in self._board.level_with(standing)],
            "folds": [fold.as_json() for fold in budget.folds],
        }


def load(run: RunFolder) -> DetectorsResult:
    return DetectorsResult(run)
