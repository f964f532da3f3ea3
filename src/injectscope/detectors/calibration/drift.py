"""New traffic against an earlier calibration."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from injectscope.detectors.calibration.benign_sample import answered, share_of
from injectscope.detectors.scorers.calibration_file import Calibration
from injectscope.stats.order_statistics import excess_p_value, samples_needed, shift
from injectscope.stats.thresholds import Scores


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
