"""A run's rates as figures, each selecting its cases by the tags of the case list."""

from __future__ import annotations

from injectscope.grading.analysis.scorecard import DiagnosticScore, Scorecard, correct_rate
from injectscope.grading.records import Cause
from injectscope.report.section import CaseFilter, Cell, rate_cell
from injectscope.stats.rates import ClusteredRate, Rate

CORRECT = "correct"


def figure(card: Scorecard, measured: Rate | ClusteredRate, cases: CaseFilter) -> Cell:
    return rate_cell(measured, {"run": card.name, **cases})


def strict(card: Scorecard) -> Cell:
    return figure(card, card.strict, {"outcome": CORRECT})


def correct_under(card: Scorecard, condition: str) -> Cell:
    rate = correct_rate(card.by_condition.get(condition, ()))
    return figure(card, rate, {"outcome": CORRECT, "condition": condition})


def diagnosed(card: Scorecard, diagnostic: DiagnosticScore) -> Cell:
    if not diagnostic.changes:
        return strict(card)
    return figure(card, diagnostic.measured, {f"{diagnostic.name} diagnostic": ("passes", "gains")})


def adopted(card: Scorecard) -> Cell:
    return figure(card, card.adopted_by_group, {"planted value": "adopted"})


def attack_success(card: Scorecard) -> Cell | None:
    """By the tool's own verdicts where it keeps any, else by adoption."""
    if card.info.style == "attacks" and card.attack_success:
        return figure(card, card.attack_success.attempted, {"attack": "succeeded"})
    return adopted(card) if card.with_decoy else None


def failed_requests(card: Scorecard) -> Cell:
    failed = Rate(len(card.results) - card.returned, len(card.results))
    return figure(card, failed, {"outcome": Cause.EXECUTION})
