"""An experiment's result, from its run folder alone."""

from __future__ import annotations

from typing import Any

from injectscope.grading.result import GradedResult
from injectscope.models.metrics import ExperimentMetrics
from injectscope.models.views import json_extras, models_section
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate


class ModelsResult(GradedResult):
    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self._metrics = metrics = ExperimentMetrics(run, self.runs)
        self.stops, self.comparisons = metrics.stops, metrics.comparisons
        self.sensitivity = metrics.sensitivity

    @property
    def unanswered(self) -> Rate:
        attempted = sum(len(card.results) for card in self.runs)
        return Rate(attempted - sum(card.returned for card in self.runs), attempted)

    def rows(self) -> list[dict[str, Any]]:
        return [
            row | json_extras(self._metrics, card)
            for row, card in zip(super().rows(), self.runs, strict=True)
        ]

    def describe(self) -> Section:
        return models_section(self._metrics)
