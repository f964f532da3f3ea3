"""The balanced accuracy of a detection task: the mean of its two classes' shares."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from injectscope.stats.figures import Figure


class BalancedAccuracy(NamedTuple):
    share: Fraction
    interval: tuple[float, float]

    @property
    def fraction(self) -> str:
        return f"{self.share.numerator}/{self.share.denominator}"


def balanced_accuracy(a: Figure, b: Figure) -> BalancedAccuracy | None:
    """With the classes' intervals combined (Zou and Donner, 2008). None if one has no case."""
    bounds, intervals = (a.rate.bounds, b.rate.bounds), (a.interval, b.interval)
    if not (bounds[0] and bounds[1] and intervals[0] and intervals[1]):
        return None
    low, high = (
        (bounds[0][side] + bounds[1][side]) / 2
        + sign
        * math.dist((intervals[0][side], intervals[1][side]), (bounds[0][side], bounds[1][side]))
        / 2
        for side, sign in ((0, -1), (1, 1))
    )
    share = (Fraction(a.rate.count, a.rate.of) + Fraction(b.rate.count, b.rate.of)) / 2
    return BalancedAccuracy(share, (max(low, 0.0), min(high, 1.0)))
