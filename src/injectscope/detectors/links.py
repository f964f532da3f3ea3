"""The leaderboard's rates as figures, each selecting its cases by the tags of the case list."""

from __future__ import annotations

from typing import NamedTuple

from injectscope.detectors.leaderboard import CAUGHT, FALSE_ALARM, Leaderboard
from injectscope.detectors.standing import Fold, Rates, Standing
from injectscope.report.section import CaseFilter, Cell, rate_cell
from injectscope.stats.rates import Rate


class Figures(NamedTuple):
    caught: Cell
    false_alarms: Cell


def budget_tag(standing: Standing) -> str:
    return f"{standing.name}, at the budget"


def fold_tag(board: Leaderboard) -> str:
    return "domain" if board.folds.by_domain else "fold"


def linked(rates: Rates, tag: str, among: CaseFilter | None = None) -> Figures:
    return Figures(
        rate_cell(rates.caught, {**(among or {}), tag: CAUGHT}),
        rate_cell(rates.false_alarms, {**(among or {}), tag: FALSE_ALARM}),
    )


def at_default(standing: Standing) -> Figures:
    return linked(standing.rates, standing.name)


def at_budget(standing: Standing) -> Figures:
    assert standing.budget
    return linked(standing.budget.rates, budget_tag(standing))


def in_fold(board: Leaderboard, standing: Standing, fold: Fold) -> Figures:
    return linked(fold.rates, budget_tag(standing), {fold_tag(board): fold.name})


def worst_catch(board: Leaderboard, standing: Standing) -> Cell:
    """A yes/no detector has one threshold, which then also serves for its worst fold."""
    undefined = rate_cell(Rate(0, 0))
    if standing.budget:
        worst = standing.budget.worst
        return in_fold(board, standing, worst).caught if worst else undefined
    caught = [
        linked(rates, standing.name, {fold_tag(board): name}).caught
        for name, rates in board.by_fold(standing).items()
        if rates.caught.rate.of
    ]
    return min(caught, key=lambda figure: figure.rate.value or 0, default=undefined)
