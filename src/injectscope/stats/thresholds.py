"""Thresholds from benign scores, and how well scores separate two classes."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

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
