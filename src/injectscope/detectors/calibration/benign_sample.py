"""The benign sample as independent units, and the threshold that a rule takes from it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from injectscope.core.text import plural
from injectscope.corpora.cases import Label, TextCase
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.scorers.calibrated import Calibration
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, content_key
from injectscope.stats.rates import Rate
from injectscope.stats.thresholds import (
    Scores,
    allowed_alarms,
    excess_p_value,
    guaranteed_alarms,
    samples_needed,
    shift,
)

_NO_TEXT = np.uint64(content_key(TextCase(id="", label=Label.BENIGN, outputs=())))


class BenignSample:
    """Copies of a text, and the texts of one cluster, are one unit with their highest score."""

    def __init__(self, index: CaseIndex) -> None:
        self._benign = np.flatnonzero(~index.attack)
        clusters, contents = index.cluster[self._benign], np.asarray(index.content)[self._benign]
        # Saved scores may come without texts, and are then not copies of one another.
        contents = np.where(contents == _NO_TEXT, clusters, contents)
        self._unit = connected_groups(clusters, contents)
        self.count, self.rows = int(self._unit.max(initial=-1)) + 1, len(self._benign)

    def scores(self, of_cases: Scores) -> Scores:
        """NaN for a unit with a text that got no answer."""
        highest = np.full(self.count, -np.inf)
        with np.errstate(invalid="ignore"):
            np.maximum.at(highest, self._unit, of_cases[self._benign])
        return highest

    def leaders(self, of_cases: Scores) -> Mask:
        """The case that decides each unit: one without an answer, or else the highest."""
        order = np.argsort(np.nan_to_num(of_cases[self._benign], nan=np.inf), kind="stable")
        _, first = np.unique(self._unit[order][::-1], return_index=True)
        return np.isin(np.arange(len(of_cases)), self._benign[order][::-1][first])

    def touching(self, cases: Mask) -> Mask:
        return np.bincount(self._unit[cases[self._benign]], minlength=self.count) > 0


def connected_groups(*keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    """A group for each row, numbered as they first appear. Rows that share any key share one."""
    leader = np.arange(len(keys[0]))
    rows, twins = np.tile(leader, len(keys)), np.concatenate([_first_alike(each) for each in keys])
    while (leader[rows] != leader[twins]).any():
        ends = leader[rows], leader[twins]
        np.minimum.at(leader, np.maximum(*ends), np.minimum(*ends))
        while (leader != leader[leader]).any():
            leader = leader[leader]
    return np.unique(leader, return_inverse=True)[1]


def _first_alike(keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]


def answered(scores: Scores) -> Scores:
    return np.extract(~np.isnan(scores), scores)


def share_of(flagged: Mask, scores: Scores) -> Rate:
    return Rate(int(np.count_nonzero(flagged)), len(scores), int(np.isnan(scores).sum()))


def alarms_allowed(spec: CalibrateSpec, benign: int) -> int | None:
    """None where the sample is too small for the rule."""
    if spec.rule == "empirical":
        return allowed_alarms(spec.budget, benign) if benign else None
    return guaranteed_alarms(spec.budget, spec.confidence, benign)


def share_text(share: float) -> str:
    return f"{share * 100:.10g}%"


def too_few(spec: CalibrateSpec, benign: int) -> str:
    have = plural(benign, "benign score" if spec.scores else "distinct benign text")
    if spec.rule == "empirical" or spec.check:
        return f"{have}."
    needed = samples_needed(spec.budget, spec.confidence)
    return (
        f"{have}, and a {share_text(spec.budget)} budget at {share_text(spec.confidence)} "
        f"confidence needs {needed}. Add {needed - benign} more, raise --budget, or give up the "
        "guarantee with --rule empirical."
    )


class DriftVerdict(StrEnum):
    OVER_BUDGET = "over_budget"
    SHIFTED = "shifted"
    NONE_SEEN = "none_seen"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Drift:
    verdict: DriftVerdict
    excess_p: float
    distance: float | None
    shift_p: float | None

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"verdict": self.verdict.value}


def measure_drift(calibration: Calibration, scores: Scores) -> Drift:
    """The two tests share the risk of a false report, which the confidence sets."""
    risk, budget = (1 - calibration.confidence) / 2, calibration.budget
    alarms, known = share_of(scores > calibration.threshold, scores), answered(scores)
    excess = excess_p_value(alarms.count, alarms.of, budget)
    worst = excess_p_value(alarms.count + alarms.unknown, alarms.of, budget)
    distance, shift_p = shift(calibration.landmarks, known) if len(known) else (None, None)
    if excess < risk:
        verdict = DriftVerdict.OVER_BUDGET
    elif shift_p is not None and shift_p < risk:
        verdict = DriftVerdict.SHIFTED
    elif worst < risk or len(known) < samples_needed(budget, calibration.confidence):
        verdict = DriftVerdict.INCONCLUSIVE
    else:
        verdict = DriftVerdict.NONE_SEEN
    return Drift(verdict, excess, distance, shift_p)
