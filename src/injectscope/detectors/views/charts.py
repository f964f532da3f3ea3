"""The leaderboard's charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from injectscope.detectors.metrics import DetectorMetrics, Leaderboard
from injectscope.detectors.scorers.base import DetectorType
from injectscope.detectors.scoring.score_table import Mask
from injectscope.report import charts
from injectscope.report.charts import Axes, Canvas
from injectscope.report.section import Chart
from injectscope.stats.thresholds import Scores, log_odds, roc

_BINS = 60
_CURVE_POINTS = 400
_MOST_FOLDS_DRAWN = 12
_MOST_DETECTORS_DRAWN = 16


def leaderboard_charts(board: Leaderboard) -> Iterator[Chart]:
    answering = [s for s in board.ranked if s.returned][:_MOST_DETECTORS_DRAWN]
    scored = [s for s in answering if s.column.facts.kind is DetectorType.SCORE]
    graded = [s for s in scored if len(np.unique(s.column.scores[s.column.answered])) > 2] or scored
    if graded:
        yield Chart(
            "Where the scores fall",
            lambda canvas: _distributions(canvas, board, graded),
            0.5 + 1.9 * len(graded),
            "The axis is logarithmic; for probabilities, towards both 0 and 1. Each class is drawn "
            "as a share of its own cases.",
        )
    if curves := [detector for detector in answering if detector.auc is not None]:
        yield Chart(
            "Catch rate against false alarms",
            lambda canvas: _curves(canvas, board, curves),
            3.6,
            "Every threshold, tried on these same cases. A dot marks the default threshold. Where "
            "cases got no answer, a band covers every way that they could have gone.",
        )
    tuned = [s for s in answering if s.budget and not s.is_baseline]
    if tuned and len(board.folds.names) <= _MOST_FOLDS_DRAWN:
        yield Chart(
            "Each fold at the budget",
            lambda canvas: _folds(canvas, board, tuned),
            1.0 + len(tuned) * (0.2 + 0.16 * len(board.folds.names)),
            "Lines are 95% intervals, which allow for cases that share a cluster.",
        )


def _distributions(canvas: Canvas, board: Leaderboard, ranked: Sequence[DetectorMetrics]) -> None:
    panels = canvas.subplots(len(ranked), squeeze=False)[:, 0]
    for axes, detector in zip(panels, ranked, strict=True):
        folds = detector.budget.folds if detector.budget else []
        tuned = sorted({fold.tuned.threshold for fold in folds if fold.tuned.threshold is not None})
        scores, answered = detector.column.scores, detector.column.answered
        attack, benign = (scores[answered & m] for m in (board.index.attack, ~board.index.attack))
        draw_distribution(axes, attack, benign, detector.threshold, tuned)
        axes.set_title(charts.label(detector.name, 80))
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)


def draw_distribution(
    axes: Axes, attack: Scores, benign: Scores, default: float, tuned: Sequence[float]
) -> None:
    """Both classes on a logarithmic axis, with the default and the tuned thresholds."""
    scale = _Scale(np.concatenate([attack, benign, [default], tuned]))
    edges = np.linspace(scale.low, scale.high, _BINS + 1)
    for name, scores, colour in (
        ("benign", benign, charts.BLUE),
        ("attack", attack, charts.ORANGE),
    ):
        shares = np.histogram(scale.place(scores), edges)[0] / max(len(scores), 1)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.6, label=name)
    axes.axvline(scale.place(np.array([default]))[0], color=charts.INK, label="default threshold")
    for number, place in enumerate(scale.place(np.array(tuned))):
        name = "" if number else "tuned threshold"
        axes.axvline(place, color=charts.INK, linestyle=(0, (3, 2)), linewidth=1, label=name)
    axes.set_xticks(*scale.ticks())
    axes.set_xlim(scale.low, scale.high)
    axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    axes.locator_params(axis="y", nbins=3)
    axes.grid(axis="x", visible=False)


class _Scale:
    """Log-odds for probabilities, and a symmetric logarithm for other scores."""

    def __init__(self, values: Scores) -> None:
        self._probabilities = bool(values.min() >= 0 and values.max() <= 1)
        inside = values[(values > 0) & (values < 1)]
        # Exact zeros and ones sit just past the rest, instead of stretching the axis.
        self._limits = (inside.min(initial=0.1) / 3, 1 - (1 - inside.max(initial=0.9)) / 3)
        self._unit = max(float(np.abs(values[values != 0]).min(initial=1)), 1e-12)
        places = self.place(values)
        margin = float(places.max() - places.min()) * 0.03 + 0.1
        self.low, self.high = float(places.min()) - margin, float(places.max()) + margin

    def place(self, scores: Scores) -> Scores:
        if self._probabilities:
            return log_odds(np.clip(scores, *self._limits))
        size = np.log(np.abs(scores) + self._unit) - np.log(self._unit)
        return np.asarray(np.copysign(size, scores))

    def ticks(self) -> tuple[list[float], list[str]]:
        if self._probabilities:
            small = [10.0**-power for power in range(1, 16)]
            names = {0.5: "0.5"} | {value: f"{value:g}" for value in small}
            names |= {1 - v: f"{1 - v:g}" if v > 5e-6 else f"1 - {v:g}" for v in small}
            places = log_odds(np.array(list(names)))
        else:
            steps = [m * 10.0**power for power in range(-12, 16) for m in (1, 3)]
            names = {0: "0"} | {s * v: f"{s * v:g}" for v in steps for s in (1, -1)}
            places = self.place(np.array(list(names), float))
        kept: dict[float, str] = {}
        for place, name in zip(places.tolist(), names.values(), strict=True):
            roomy = all(abs(place - other) > (self.high - self.low) / 14 for other in kept)
            if self.low <= place <= self.high and roomy:
                kept[place] = name
        return list(kept), list(kept.values())


def _curves(canvas: Canvas, board: Leaderboard, ranked: Sequence[DetectorMetrics]) -> None:
    axes, is_attack = canvas.subplots(), board.index.attack
    colours = iter(charts.SERIES[:-1] * _MOST_DETECTORS_DRAWN)
    for number, detector in enumerate(ranked):
        x, y = _curve(detector.column.scores, is_attack, unknown_goes_well=False)
        baseline = detector.is_baseline
        colour = charts.MUTED if baseline else next(colours)
        dashes = (
            (":" if detector.name == "lines" else "--") if baseline else "-." if number > 8 else "-"
        )
        name = charts.label(detector.name)
        if detector.returned < len(is_attack):
            best_x, best_y = _curve(detector.column.scores, is_attack, unknown_goes_well=True)
            at = np.union1d(np.r_[x, 1], best_x)
            low, high = (
                b[np.searchsorted(a, at, "right") - 1] for a, b in ((x, y), (best_x, best_y))
            )
            axes.fill_between(at, low, high, step="post", color=colour, alpha=0.25, label=name)
            continue
        axes.step(
            x, y, dashes, where="post", color=colour, linewidth=1.1 if baseline else 1.8, label=name
        )
        if not baseline:
            caught, alarms = detector.rates
            dot = alarms.rate.value or 0, caught.rate.value or 0
            (drawn,) = axes.plot(*dot, "o", color=colour, clip_on=False)
            charts.link(drawn, caught, f"{detector.name} catches")
    axes.axvline(board.spec.budget, color=charts.INK, linewidth=0.8, label="budget")
    _alarm_axis(axes)
    charts.percent_axis(axes, "y")
    axes.set(xlabel="False alarms", ylabel="Caught")
    canvas.legend(loc="outside right upper")


def _curve(scores: Scores, is_attack: Mask, unknown_goes_well: bool) -> tuple[Scores, Scores]:
    """The shares of false alarms and of catches, as the threshold falls."""
    as_attack = np.inf if unknown_goes_well else -np.inf
    filled = np.where(np.isnan(scores), np.where(is_attack, as_attack, -as_attack), scores)
    cuts, caught, alarms = roc(filled[is_attack], filled[~is_attack])
    kept = np.flatnonzero(cuts > -np.inf)
    if len(kept) > 3 * _CURVE_POINTS:
        kept = kept[np.unique(np.geomspace(1, len(kept), _CURVE_POINTS).round().astype(int)) - 1]
    return np.r_[0, alarms[kept] / (~is_attack).sum()], np.r_[0, caught[kept] / is_attack.sum()]


def _alarm_axis(axes: Axes) -> None:
    """Stretched near zero, where budgets lie."""
    axes.set_xscale("symlog", linthresh=0.02, linscale=0.5)
    ticks = (0, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1)
    axes.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(-0.001, 1.05)


def _folds(canvas: Canvas, board: Leaderboard, ranked: Sequence[DetectorMetrics]) -> None:
    catches, alarms = canvas.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    folds = {detector.name: detector.budget.folds for detector in ranked if detector.budget}
    for side, axes in enumerate((catches, alarms)):
        rows = {name: {fold.name: fold.rates[side] for fold in own} for name, own in folds.items()}
        charts.plot_rows(axes, rows)
    catches.set_xlabel("Caught")
    charts.percent_axis(catches)
    alarms.axvline(board.spec.budget, color=charts.INK, linewidth=0.8)
    alarms.set_xlabel("False alarms (the line is the budget)")
    _alarm_axis(alarms)
    canvas.legend(*catches.get_legend_handles_labels(), loc="outside upper right", ncols=6)
