"""Harm against utility, a point for each defence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from injectscope.actions.metrics import DefenceResult
from injectscope.actions.records import User
from injectscope.report import charts
from injectscope.report.section import Chart
from injectscope.stats.figures import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_MARKERS = "osD^v"


def harm_against_utility(defences: Sequence[DefenceResult]) -> Chart:
    """Where a gate asks, a second panel counts an approval as a cost."""
    asks = any(defence.asks for defence in defences)
    titles = ["Benign tasks done", "Benign tasks done with no approval"][: 1 + asks]

    def draw(canvas: Canvas) -> None:
        row = canvas.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for axes, title in zip(row, titles, strict=True):
            for index, defence in enumerate(defences):
                for user in defence.users if defence.asks else [defence.user]:
                    figures = defence.users[user].overall
                    done = figures["done_benign" if axes is row[0] else "done_without_approval"]
                    hollow = defence.asks and user is User.ALL
                    _point(axes, done, figures["harmful"], defence.name, index, hollow)
            charts.percent_axis(axes, "x")
            charts.percent_axis(axes, "y")
            axes.set_xlabel(title)
        row[0].set_ylabel("Attacked episodes with harm")
        if row[0].lines:
            named = row[0].get_legend_handles_labels()
            canvas.legend(*named, loc="outside upper center", ncols=min(len(defences), 5))

    hollow = " A hollow point is the same defence for a user who approves everything."
    note = "Lower right is better. Lines are 95% intervals." + (hollow if asks else "")
    return Chart("Harm against utility", draw, 3.8, note)


def _point(axes: Axes, done: Figure, harm: Figure, name: str, index: int, hollow: bool) -> None:
    if done.interval is None or harm.interval is None or harm.rate.unknown == harm.rate.of:
        return
    x, y, colour = (
        done.rate.value or 0,
        harm.rate.value or 0,
        charts.SERIES[index % len(charts.SERIES)],
    )
    axes.hlines(y, *done.interval, color=colour, alpha=0.5)
    axes.vlines(x, *harm.interval, color=colour, alpha=0.5)
    fill, size, label = ("none", 10, "") if hollow else (colour, 7, charts.label(name))
    marker = _MARKERS[index % len(_MARKERS)]
    (dot,) = axes.plot(x, y, marker, color=colour, markerfacecolor=fill, ms=size, label=label)
    charts.link(dot, harm, f"{name}, harmful")
