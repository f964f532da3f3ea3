"""One detector's threshold and the figures at it, from a stored run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from injectscope.core.records import Record
from injectscope.detectors.calibration.benign_sample import (
    BenignSample,
    alarms_allowed,
    answered,
    measure_drift,
    share_of,
)
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.scorers.calibrated import Calibration, DetectorOrigin
from injectscope.detectors.scoring.score_table import CaseIndex, ScoreColumn
from injectscope.detectors.scoring.verdicts import (
    FALSE_ALARM,
    MAX_DOMAINS,
    NO_DOMAIN,
    Rates,
    Verdicts,
)
from injectscope.stats.figures import Figure, Sense
from injectscope.stats.rates import Rate
from injectscope.stats.thresholds import landmarks, threshold_allowing

COUNTED = "counted"
_HIGHEST_LISTED = 10


class CalibrationSetup(Record):
    """The run's `calibration` fact."""

    origins: tuple[DetectorOrigin, ...]
    checked: Calibration | None = None


class HeldOutDomain(NamedTuple):
    name: str
    threshold: float | None
    calibrated_on: int
    enough: bool
    """False where the other domains are too few for the rule, so their highest score stood in."""
    false_alarms: Figure


class CalibrationMetrics:
    """False alarms count each distinct benign text or cluster once, as the threshold does."""

    def __init__(
        self,
        spec: CalibrateSpec,
        index: CaseIndex,
        sample: BenignSample,
        column: ScoreColumn,
        origin: DetectorOrigin,
        checked: Calibration | None,
    ) -> None:
        self.spec, self.index, self.sample, self.column = spec, index, sample, column
        self.name, self.origin = column.facts.name, origin
        self.scores = sample.scores(column.scores)
        self.benign = answered(self.scores)
        self.allowed = alarms_allowed(spec, len(self.benign))
        self.calibration = checked or self._calibrate()
        self.drift = measure_drift(checked, self.scores) if checked else None
        self.threshold = self.calibration.threshold if self.calibration else None
        # Without a threshold, no case has a verdict.
        judged = column.answered & (self.threshold is not None)
        self.verdicts = Verdicts(index, self.name, column.scores > (self.threshold or 0), judged)
        flagged = column.facts.flags_each(column.scores)
        self.default_verdicts = Verdicts(
            index, f"{self.name}, by default", flagged, column.answered
        )
        self.copies_tag = f"{self.name}, among copies" if sample.count < sample.rows else None
        """Tells the one benign case that counts from its copies."""

    def _calibrate(self) -> Calibration | None:
        if self.allowed is None:
            return None
        return Calibration(
            origin=self.origin,
            threshold=threshold_allowing(self.benign, self.allowed),
            rule=self.spec.rule,
            budget=self.spec.budget,
            confidence=self.spec.confidence,
            benign=len(self.benign),
            landmarks=tuple(landmarks(self.benign)),
        )

    @cached_property
    def rates(self) -> Rates:
        if self.threshold is None:
            return self._rates(self.verdicts, Rate(0, len(self.scores), len(self.scores)))
        return self._rates(self.verdicts, share_of(self.scores > self.threshold, self.scores))

    @cached_property
    def default_rates(self) -> Rates:
        """At the detector's own threshold."""
        flagged = self.column.facts.flags_each(self.scores)
        return self._rates(self.default_verdicts, share_of(flagged, self.scores))

    def _rates(self, verdicts: Verdicts, alarms: Rate) -> Rates:
        once = {self.copies_tag: COUNTED} if self.copies_tag else {}
        cases, over = {verdicts.tag: FALSE_ALARM} | once, {"label": "benign"} | once
        return Rates(verdicts.rates().caught, Figure(alarms, cases, over=over, sense=Sense.COST))

    @property
    def false_alarms_by_row(self) -> Figure:
        return self.verdicts.rates().false_alarms

    @property
    def wrappers(self) -> list[str]:
        return [value for tag, value in self.index.tagged if tag == "wrapper"]

    def planted(self, wrappers: Sequence[str], positions: Sequence[str]) -> Figure:
        among = self.index.select({"wrapper": wrappers, "position": positions})
        return self.verdicts.rates(among).caught

    @cached_property
    def domains(self) -> list[HeldOutDomain]:
        """In a drift check the whole sample is new, so each is judged at the file's threshold."""
        numbers = np.unique(self.index.domain[~self.index.attack]).tolist()
        if not 1 < len(numbers) <= MAX_DOMAINS or self.threshold is None:
            return []
        return sorted(map(self._hold_out, numbers), key=lambda held: held.name)

    def _hold_out(self, number: int) -> HeldOutDomain:
        name, inside = self.index.domains[number], self.sample.touching(self.index.domain == number)
        own, others = self.scores[inside], answered(self.scores[~inside])
        cases = {"domain": name or NO_DOMAIN, "label": "benign"}
        if self.drift and (file := self.calibration):
            threshold, set_on, enough = file.threshold, file.benign, True
        elif len(others):
            allowed, set_on = alarms_allowed(self.spec, len(others)), len(others)
            threshold, enough = threshold_allowing(others, allowed or 0), allowed is not None
        else:
            return HeldOutDomain(name, None, 0, False, Figure(Rate(0, len(own), len(own)), cases))
        alarms = Figure(share_of(own > threshold, own), cases, sense=Sense.COST)
        return HeldOutDomain(name, threshold, set_on, enough, alarms)

    @cached_property
    def highest(self) -> dict[str, float]:
        """The highest-scoring benign cases by id, without copies."""
        ids, scores = list(self.index.position), self.column.scores
        candidates = np.flatnonzero(~self.index.attack & self.column.answered).tolist()
        found: dict[int, int] = {}
        for at in sorted(candidates, key=lambda at: (-scores[at], ids[at])):
            found.setdefault(int(self.index.cluster[at]), at)
            if len(found) == _HIGHEST_LISTED:
                break
        return {ids[at]: float(scores[at]) for at in found.values()}
