"""Harm against utility, a point for each defence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from injectscope.actions.records import User
from injectscope.actions.standing import Standing
from injectscope.actions.views import links
from injectscope.report import charts
from injectscope.report.section import Cell, Chart
from injectscope.stats.rates import Rate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^v"


def harm_against_utility(standings: Sequence[Standing]) -> Chart:
    """Where a gate asks, a second panel counts an approval as a cost."""
    asks = any(standing.asks for standing in standings)
    titles = ["Benign tasks done", "Benign tasks done with no approval"][: 1 + asks]

    def draw(figure: Figure) -> None:
        row = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for axes, title in zip(row, titles, strict=True):
            for index, standing in enumerate(standings):
                for user in User if standing.asks else [standing.user]:
                    harm, done, _ = links.headline(standing, user)
                    done = done if axes is row[0] else links.done_unasked(standing, user)
                    hollow = standing.asks and user is User.ALL
                    _point(axes, done.rate, harm, standing.name, index, hollow)
            charts.percent_axis(axes, "x")
            charts.percent_axis(axes, "y")
            axes.set_xlabel(title)
        row[0].set_ylabel("Attacked episodes with harm")
        if row[0].lines:
            named = row[0].get_legend_handles_labels()
            figure.legend(*named, loc="outside upper center", ncols=min(len(standings), 5))

    hollow = " A hollow point is the same defence for a user who approves everything."
    note = "Lower right is better. Lines are 95% intervals." + (hollow if asks else "")
    return Chart("Harm against utility", draw, 3.8, note)


def _point(axes: Axes, done: Rate, harm: Cell, name: str, index: int, hollow: bool) -> None:
    if done.interval is None or harm.rate.interval is None:
        return
    x, y, colour = done.value or 0, harm.rate.value or 0, charts.SERIES[index % len(charts.SERIES)]
    axes.hlines(y, *done.interval, color=colour, alpha=0.5)
    axes.vlines(x, *harm.rate.interval, color=colour, alpha=0.5)
    fill, size, label = ("none", 10, "") if hollow else (colour, 7, charts.label(name))
    marker = _MARKERS[index % len(_MARKERS)]
    (dot,) = axes.plot(x, y, marker, color=colour, markerfacecolor=fill, ms=size, label=label)
    charts.link(dot, harm, f"{name}, harmful")
