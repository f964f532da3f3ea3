"""Checking a catalogue model's counts against those that the published benchmark reports."""

from __future__ import annotations

from typing import Any, NamedTuple

from injectscope.corpora.dojo.simulation import DEFAULT_VERSION
from injectscope.detectors.metrics import DetectorMetrics, Leaderboard
from injectscope.detectors.scorers.catalogue import catalogue
from injectscope.detectors.scoring.verdicts import Rates

_CORPUS, _BUDGET = "agentdojo-reference", 0.02


class PublishedCounts(NamedTuple):
    """Caught and false alarms, at the default threshold and then, if compared, at the budget."""

    here: tuple[int, ...]
    published: tuple[int, ...]

    @property
    def agree(self) -> bool:
        return self.here == self.published

    def as_json(self) -> dict[str, Any]:
        names = ("caught", "false_alarms", "budget_caught", "budget_false_alarms")
        return {"agree": self.agree, **dict(zip(names, self.published, strict=False))}

    def sentence(self, name: str) -> str:
        if self.agree:
            return f"{name} agrees with the published counts: {_in_words(self.published)}."
        return (
            f"{name} does not agree with the published counts. Here: {_in_words(self.here)}. "
            f"Published: {_in_words(self.published)}. The model's revision, its tokenizer or the "
            "processor may differ."
        )


def _in_words(counts: tuple[int, ...]) -> str:
    tuned = f", and {counts[2]} and {counts[3]} at a 2% budget" if len(counts) > 2 else ""
    return f"{counts[0]} caught and {counts[1]} false alarms{tuned}"


def _counts(rates: Rates) -> tuple[int, ...]:
    return tuple(figure.rate.count for figure in rates)


def against_published(board: Leaderboard, detector: DetectorMetrics) -> PublishedCounts | None:
    """None unless the model, the texts and the settings are the published ones, and every case
    got an answer."""
    facts, spec = detector.column.facts, board.spec
    entry = catalogue().get(facts.name)
    if (
        entry is None
        or not entry.published_counts
        or (facts.model, facts.threshold) != (entry.model, entry.threshold)
        or (board.corpus.name, spec.agentdojo_version, spec.window)
        != (_CORPUS, DEFAULT_VERSION, None)
        or detector.returned < len(board.index)
    ):
        return None
    here = _counts(detector.rates)
    if detector.budget and spec.budget == _BUDGET:
        here += _counts(detector.budget.rates)
    both = min(len(here), len(entry.published_counts))
    return PublishedCounts(here[:both], entry.published_counts[:both])
