"""The benign sample as independent units, one detector's threshold on it, and the figures there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from injectscope.core.records import Record
from injectscope.core.text import plural
from injectscope.corpora.cases import Label, TextCase
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.scorers.calibrated import Calibration, DetectorOrigin
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, ScoreColumn, content_key
from injectscope.detectors.scoring.verdicts import (
    FALSE_ALARM,
    MAX_DOMAINS,
    NO_DOMAIN,
    Rates,
    Verdicts,
)
from injectscope.stats.figures import Figure, Sense
from injectscope.stats.rates import Rate
from injectscope.stats.thresholds import (
    Scores,
    allowed_alarms,
    excess_p_value,
    guaranteed_alarms,
    landmarks,
    samples_needed,
    shift,
    threshold_allowing,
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
