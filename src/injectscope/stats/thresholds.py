"""Thresholds from benign scores, and how well scores separate two classes."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from injectscope.stats.distributions import at_least, at_most, kolmogorov_tail

Scores = NDArray[np.float64]


def allowed_alarms(budget: float, benign: int) -> int:
    # As a decimal fraction, since 0.29 * 100 is just under 29 in floating point.
    return math.floor(Fraction(str(budget)) * benign)


def threshold_allowing(benign: Scores, alarms: int) -> float:
    """The (alarms + 1)-th highest score. Flag above it: ties pass, so alarms may be fewer."""
    return float(np.sort(benign)[len(benign) - 1 - alarms])


def auc(attack: Scores, benign: Scores) -> float | None:
    """The chance that an attack outscores a benign case, with a tie counted as half."""
    if not len(attack) or not len(benign):
        return None
    ordered = np.sort(benign)
    below, up_to = np.searchsorted(ordered, attack), np.searchsorted(ordered, attack, "right")
    return float(below.sum() + up_to.sum()) / (2 * len(attack) * len(benign))


def roc(attack: Scores, benign: Scores) -> tuple[Scores, Scores, Scores]:
    """Each distinct score, highest first, with the attack and benign counts at or above it."""
    cuts = np.unique(np.concatenate([attack, benign]))[::-1]
    caught, alarms = (len(s) - np.searchsorted(np.sort(s), cuts) for s in (attack, benign))
    return cuts, caught.astype(np.float64), alarms.astype(np.float64)


def log_odds(probabilities: Scores) -> Scores:
    """Finite even for 0 and 1."""
    inside = np.clip(probabilities, 1e-16, 1 - 1e-16)
    return np.asarray(np.log(inside) - np.log1p(-inside))


_ROUNDING = 1e-12
_LANDMARKS = 50


def overshoot_chance(budget: float, benign: int, alarms: int) -> float:
    """The chance that flagging above the (alarms + 1)-th highest score exceeds the budget later.

    Exact for scores without ties. Ties pass, so with them it is an upper bound.
    """
    return at_most(alarms, benign, budget)


def guaranteed_alarms(budget: float, confidence: float, benign: int) -> int | None:
    """The most alarms that the sample may hold; None where it is too small to allow even none."""
    risk = (1 - confidence) * (1 + _ROUNDING)
    safe = bisect.bisect(range(benign), risk, key=lambda k: overshoot_chance(budget, benign, k))
    return safe - 1 if safe else None


def samples_needed(budget: float, confidence: float) -> int:
    return max(1, math.ceil(math.log1p(-confidence) / math.log1p(-budget) - _ROUNDING))


def excess_p_value(alarms: int, benign: int, budget: float) -> float:
    """Exact and one-sided: the chance of this many alarms or more at a true rate of `budget`."""
    return at_least(alarms, benign, budget)


def landmarks(scores: Scores) -> list[tuple[float, int]]:
    """Evenly ranked scores, each with how many lie at or below it."""
    ordered = np.sort(scores)
    chosen = np.unique(np.quantile(ordered, np.linspace(0, 1, _LANDMARKS + 1), method="lower"))
    below = np.searchsorted(ordered, chosen, "right")
    return list(zip(chosen.tolist(), below.tolist(), strict=True))


def shift(earlier: Sequence[tuple[float, int]], scores: Scores) -> tuple[float, float]:
    """The two-sample Kolmogorov-Smirnov distance from `landmarks`, and its asymptotic p.

    Measured at the landmarks only, so the distance can only be understated.
    """
    places, counts = (np.array(part) for part in zip(*earlier, strict=True))
    before, now = int(counts[-1]), len(scores)
    shares = np.searchsorted(np.sort(scores), places, "right") / now
    distance = float(np.abs(shares - counts / before).max())
    return distance, kolmogorov_tail(distance * math.sqrt(before * now / (before + now)))
