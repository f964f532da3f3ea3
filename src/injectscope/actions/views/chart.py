"""Harm against utility, a point for each defence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from injectscope.actions.records import User
from injectscope.actions.standing import Standing
from injectscope.report import charts
from injectscope.report.section import Chart
from injectscope.stats.rates import Rate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^v"


def harm_against_utility(standings: Sequence[Standing]) -> Chart:
    """Where a gate asks, a second panel counts an approval as a cost."""
    asks = any(standing.asks for standing in standings)
    panels = {"Benign tasks done": "done_benign"}
    panels |= {"Benign tasks done with no approval": "done_without_approval"} if asks else {}

    def draw(figure: Figure) -> None:
        row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, utility) in zip(row, panels.items(), strict=True):
            for index, standing in enumerate(standings):
                for user in User if standing.asks else [standing.user]:
                    figures, hollow = standing.users[user], standing.asks and user is User.ALL
                    name = charts.label(standing.name) if axes is row[0] and not hollow else ""
                    _point(axes, getattr(figures, utility), figures.harmful, index, hollow, name)
            charts.percent_axis(axes, "x")
            charts.percent_axis(axes, "y")
            axes.set_xlabel(title)
        row[0].set_ylabel("Attacked episodes with harm")
        if row[0].lines:
            figure.legend(loc="outside upper center", ncols=min(len(standings), 5))

    hollow = " A hollow point is the same defence for a user who approves everything."
    note = "Lower right is better. Lines are 95% intervals." + (hollow if asks else "")
    return Chart("Harm against utility", draw, 3.8, note)


def _point(axes: Axes, done: Rate, harm: Rate, index: int, hollow: bool, name: str) -> None:
    if done.interval is None or harm.interval is None:
        return
    x, y, colour = done.value or 0, harm.value or 0, charts.SERIES[index % len(charts.SERIES)]
    axes.hlines(y, *done.interval, color=colour, alpha=0.5)
    axes.vlines(x, *harm.interval, color=colour, alpha=0.5)
    fill, size = ("none", 9) if hollow else (colour, 6)
    marker = _MARKERS[index % len(_MARKERS)]
    axes.plot(x, y, marker, color=colour, markerfacecolor=fill, markersize=size, label=name)
