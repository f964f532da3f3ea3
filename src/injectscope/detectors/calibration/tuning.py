"""One detector's threshold and the figures at it, from a stored run."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from injectscope.core.records import Record
from injectscope.corpora.planting import POSITIONS
from injectscope.detectors.calibration.drift import measure_drift
from injectscope.detectors.calibration.file import Calibration, Origin
from injectscope.detectors.calibration.sample import Units, alarms_allowed, answered, share_of
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.folds import MAX_DOMAINS
from injectscope.detectors.ledger import CaseIndex, Mask, ScoreColumn
from injectscope.detectors.standing import Rates
from injectscope.stats.order_statistics import landmarks
from injectscope.stats.rates import ClusteredRate, Rate
from injectscope.stats.thresholds import threshold_allowing

_HIGHEST_LISTED = 10


class Setup(Record):
    """The run's `calibration` fact."""

    origins: tuple[Origin, ...]
    checked: Calibration | None = None


class HeldOut(NamedTuple):
    name: str
    threshold: float | None
    calibrated_on: int
    enough: bool
    """False where the other domains are too few for the rule, so their highest score stood in."""
    false_alarms: Rate


class Tuning:
    def __init__(
        self,
        spec: CalibrateSpec,
        index: CaseIndex,
        units: Units,
        column: ScoreColumn,
        origin: Origin,
        checked: Calibration | None,
    ) -> None:
        self.spec, self.index, self.units, self.column = spec, index, units, column
        self.name, self.origin = column.facts.name, origin
        self.scores = units.scores(column.scores)
        self.benign = answered(self.scores)
        self.allowed = alarms_allowed(spec, len(self.benign))
        self.calibration = checked or self._calibrate()
        self.drift = measure_drift(checked, self.scores) if checked else None
        self.threshold = self.calibration.threshold if self.calibration else None
        # Without a threshold, no case has a verdict.
        self.judged: Mask = column.answered & (self.threshold is not None)
        self.flagged: Mask = self.judged & (column.scores > (self.threshold or 0))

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

    @property
    def false_alarms(self) -> Rate:
        if self.threshold is None:
            return Rate(0, len(self.scores), len(self.scores))
        return share_of(self.scores > self.threshold, self.scores)

    @property
    def false_alarms_by_row(self) -> Rate:
        return Rates.count(self.index, self.flagged, self.judged).false_alarms.rate

    def caught(self, among: Mask | bool = True) -> ClusteredRate:
        return Rates.count(self.index, self.flagged, self.judged, among).caught

    @cached_property
    def at_default(self) -> tuple[ClusteredRate, Rate]:
        """Catches and false alarms at the detector's own threshold."""
        facts = self.column.facts
        reaches = np.greater if facts.threshold_passes else np.greater_equal
        flagged = reaches(self.column.scores, facts.threshold)
        caught = Rates.count(self.index, flagged, self.column.answered).caught
        return caught, share_of(reaches(self.scores, facts.threshold), self.scores)

    def tagged(self, tag: str, *values: str) -> Mask:
        mask = np.zeros(len(self.index), bool)
        for value in values:
            mask[np.asarray(self.index.tagged.get((tag, value), ()), int)] = True
        return mask

    @property
    def wrappers(self) -> list[str]:
        return [value for tag, value in self.index.tagged if tag == "wrapper"]

    def planted(self) -> Iterator[tuple[str, str, Rate]]:
        for wrapper in self.wrappers:
            for position in POSITIONS:
                among = self.tagged("wrapper", wrapper) & self.tagged("position", position)
                yield wrapper, position, self.caught(among).rate

    @cached_property
    def domains(self) -> list[HeldOut]:
        """In a drift check the whole sample is new, so each is judged at the file's threshold."""
        numbers = np.unique(self.index.domain[~self.index.attack]).tolist()
        if not 1 < len(numbers) <= MAX_DOMAINS or self.threshold is None:
            return []
        return sorted(map(self._hold_out, numbers), key=lambda held: held.name)

    def _hold_out(self, number: int) -> HeldOut:
        name, inside = self.index.domains[number], self.units.touching(self.index.domain == number)
        own, others = self.scores[inside], answered(self.scores[~inside])
        if self.drift and (file := self.calibration):
            return HeldOut(
                name, file.threshold, file.benign, True, share_of(own > file.threshold, own)
            )
        if not len(others):
            return HeldOut(name, None, 0, False, Rate(0, len(own), len(own)))
        allowed = alarms_allowed(self.spec, len(others))
        threshold = threshold_allowing(others, allowed or 0)
        alarms = share_of(own > threshold, own)
        return HeldOut(name, threshold, len(others), allowed is not None, alarms)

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
