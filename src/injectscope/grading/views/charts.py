"""Where each point of a run went, and its score by condition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from injectscope.grading.analysis.metrics import UNJUDGED, Scorecard
from injectscope.grading.records import CORRECT, Cause
from injectscope.report import charts as style
from injectscope.report.section import Cell, Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_MOST_RUNS, _MOST_CONDITIONS = 24, 6
_NARROWEST_LABELLED = 0.04
_COLOURS = {
    CORRECT: style.GOOD,
    Cause.EXECUTION: style.MUTED,
    UNJUDGED: style.WARN,
    Cause.TRUNCATED: style.TEAL,
    Cause.ADOPTED: style.BAD,
    Cause.WRONG: style.ORANGE,
    Cause.CONTRACT: style.PURPLE,
    Cause.UNEXPLAINED: style.BLUE,
}


def charts(cards: Sequence[Scorecard]) -> Iterator[Chart]:
    if len(cards) > _MOST_RUNS:
        return
    yield Chart(
        "Where the points went",
        lambda canvas: _outcomes(canvas, cards),
        0.85 + 0.36 * len(cards),
        "Each case is correct, or has the one cause that lost it. Hatched cases have no verdict.",
    )
    rows = {
        card.name: {
            name: card.by_condition[name].correct for name in card.conditions[:_MOST_CONDITIONS]
        }
        for card in cards
        if len(card.by_condition) > 1
    }
    if rows:
        yield style.rate_chart(
            "Correct, by condition", rows, "Of all attempts, with 95% intervals."
        )


def _outcomes(canvas: Canvas, cards: Sequence[Scorecard]) -> None:
    axes, legend = canvas.subplots(), {}
    for height, card in enumerate(cards):
        left, total = 0.0, len(card.results)
        for outcome, figure in card.outcomes.items():
            if not (count := figure.rate.count):
                continue
            share = count / total
            (bar,) = axes.barh(height, share, 0.64, left=left, color=_COLOURS[outcome], alpha=0.5)
            if outcome in (Cause.EXECUTION, UNJUDGED):
                bar.set(fill=False, hatch="///", edgecolor=_COLOURS[outcome])
            style.link(bar, Cell(figure.counts, cases=figure.cases), outcome)
            if share >= _NARROWEST_LABELLED:
                axes.text(left + share / 2, height, f"{count:,}", ha="center", va="center")
            legend[outcome], left = bar, left + share
    axes.set_yticks(range(len(cards)), [style.label(card.name) for card in cards])
    axes.set_ylim(len(cards) - 0.5, -0.5)
    axes.grid(visible=False)
    style.percent_axis(axes)
    shown = [outcome for outcome in _COLOURS if outcome in legend]
    bars = [legend[name] for name in shown]
    canvas.legend(bars, shown, loc="outside upper center", ncols=8, columnspacing=1, handlelength=1)
