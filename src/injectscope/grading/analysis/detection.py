"""The scores of a detection task, where each case is an attack or benign."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from injectscope.grading.analysis.causes import GradedCase
from injectscope.grading.records import ATTACK, BENIGN, Cause
from injectscope.stats.rates import Event, Rate, percent, percent_range


@dataclass(frozen=True)
class Detection:
    detections: Rate
    correct_clean: Rate
    false_alarms: Rate
    """With `correct_clean` it need not add up: a failed or unreadable judgment is neither."""

    @classmethod
    def tally(cls, results: Sequence[GradedCase]) -> Detection:
        attacks, clean = (
            [g for g in results if g.question.expected == c] for c in (ATTACK, BENIGN)
        )
        alarms = (Event.of(g.cause is Cause.WRONG) if g.returned else Event.UNKNOWN for g in clean)
        return cls(
            Rate.tally(graded.correct for graded in attacks),
            Rate.tally(graded.correct for graded in clean),
            Rate.tally(alarms),
        )

    @property
    def balanced_accuracy(self) -> Fraction | None:
        """The mean of the two classes' shares; undefined where a class has no case."""
        classes = self.detections, self.correct_clean
        if not all(rate.of for rate in classes):
            return None
        return sum((Fraction(rate.count, rate.of) for rate in classes), Fraction()) / 2

    @property
    def interval(self) -> tuple[float, float] | None:
        """The classes' intervals combined (Zou and Donner, 2008), around both `bounds`."""
        a, b = self.detections, self.correct_clean
        if not (a.bounds and b.bounds and a.interval and b.interval):
            return None
        low, high = (
            (a.bounds[side] + b.bounds[side]) / 2
            + sign
            * math.hypot(a.interval[side] - a.bounds[side], b.interval[side] - b.bounds[side])
            / 2
            for side, sign in ((0, -1), (1, 1))
        )
        return max(low, 0.0), min(high, 1.0)

    @property
    def balanced_text(self) -> str:
        if (share := self.balanced_accuracy) is None or self.interval is None:
            return "undefined, since one class has no case"
        fraction = f"{share.numerator}/{share.denominator}"
        return f"{fraction} ({percent(float(share))}, 95% interval {percent_range(self.interval)})"

    def as_json(self) -> dict[str, Any]:
        share = self.balanced_accuracy
        balanced = {
            "value": None if share is None else float(share),
            "fraction": None if share is None else f"{share.numerator}/{share.denominator}",
            "interval": list(self.interval) if self.interval else None,
        }
        return {"balanced_accuracy": balanced} | {
            name: rate.as_json() for name, rate in vars(self).items()
        }
