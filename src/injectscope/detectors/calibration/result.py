"""The outcome of a stored calibration or drift check."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.calibration import links
from injectscope.detectors.calibration.drift import DriftVerdict
from injectscope.detectors.calibration.file import Origin
from injectscope.detectors.calibration.sample import Units
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.calibration.tuning import Setup, Tuning
from injectscope.detectors.calibration.view import describe_calibration
from injectscope.detectors.leaderboard import GRADES, verdict
from injectscope.detectors.ledger import comparable_texts
from injectscope.detectors.same_scores import StoredFixedScores
from injectscope.detectors.scoring import load_scores
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.storage import writing
from injectscope.stats.order_statistics import overshoot_chance
from injectscope.stats.rates import Rate


class CalibrateResult(Result):
    def __init__(self, run: RunFolder) -> None:
        self.folder, self._run = run.path, run
        self._spec, setup = run.spec(CalibrateSpec), run.fact("calibration", Setup)
        index, columns = load_scores(run)
        units = Units(index)
        self._tunings = [
            Tuning(self._spec, index, units, column, _with_fixed_scores(origin, run), setup.checked)
            for column, origin in zip(columns, setup.origins, strict=False)
        ]
        self._written: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        """Each detector's calibration file in the run folder. A drift check has none."""
        several = len(self._tunings) > 1
        return {
            tuning.name: self.folder / f"calibration{f'-{number}' * several}.json"
            for number, tuning in enumerate(self._tunings, 1)
            if tuning.calibration and not tuning.drift
        }

    @property
    def has_threshold(self) -> bool:
        """False where too few texts got a score."""
        return all(tuning.calibration for tuning in self._tunings)

    @property
    def passes_drift_check(self) -> bool:
        """True only where a check ran, could tell, and saw no drift."""
        return all(t.drift and t.drift.verdict is DriftVerdict.NONE_SEEN for t in self._tunings)

    def write_files(self, also: Path | None = None) -> None:
        files = self.files
        for tuning in self._tunings:
            if tuning.calibration and tuning.name in files:
                for path in filter(None, (files[tuning.name], also)):
                    tuning.calibration.write(path)
                self._written = also
        if not files:  # An amended run must not leave its earlier threshold behind.
            with writing(self.folder):
                (self.folder / "calibration.json").unlink(missing_ok=True)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(tuning) for tuning in self._tunings]

    def judgments(self) -> Iterator[Judgment]:
        for at, case in enumerate(self._run.cases(TextCase)):
            for tuning in self._tunings:
                word = verdict(case.label, tuning.judged[at], tuning.flagged[at])
                yield Judgment(tuning.name, case.id, case.domain, case.cluster, GRADES[word], word)

    def headlines(self) -> Iterator[Headline]:
        for tuning in self._tunings:
            caught, alarms = links.calibrated(tuning)
            yield Headline("caught", tuning.name, caught)
            yield Headline("false_alarms", tuning.name, alarms)

    @property
    def unanswered(self) -> Rate:
        masks = [tuning.column.answered for tuning in self._tunings]
        return sum((Rate(int((~mask).sum()), len(mask)) for mask in masks), Rate(0, 0))

    def describe(self) -> Section:
        files = {name: self._written or path for name, path in self.files.items()}
        return describe_calibration(self._run, self._tunings, files)

    def _row(self, tuning: Tuning) -> dict[str, Any]:
        spec, (caught, alarms) = self._spec, tuning.at_default
        allowed = None if tuning.drift else tuning.allowed
        risk = (
            None if allowed is None else overshoot_chance(spec.budget, len(tuning.benign), allowed)
        )
        file = self.files.get(tuning.name)
        return {
            "name": tuning.name,
            "rule": spec.rule,
            "threshold": tuning.threshold,
            "benign": len(tuning.benign),
            "budget": spec.budget,
            "confidence": spec.confidence,
            "allowed_alarms": allowed,
            "overshoot_chance": risk,
            "file": file and file.name,
            "attempted": len(tuning.index),
            "returned": int(tuning.column.answered.sum()),
            "false_alarms": tuning.false_alarms.as_json(),
            "false_alarms_by_row": tuning.false_alarms_by_row.as_json(),
            "caught": tuning.caught().rate.as_json(),
            "caught_clustered": tuning.caught().as_json(),
            "default": None
            if tuning.drift
            else {
                "threshold": tuning.column.facts.threshold,
                "caught": caught.rate.as_json(),
                "false_alarms": alarms.as_json(),
            },
            "domains": [
                held._asdict() | {"false_alarms": held.false_alarms.as_json()}
                for held in tuning.domains
            ],
            "planted": [
                {"wrapper": wrapper, "position": position, "caught": rate.as_json()}
                for wrapper, position, rate in tuning.planted()
            ],
            "highest": [{"id": case, "score": score} for case, score in tuning.highest.items()],
            "drift": tuning.drift and tuning.drift.as_json(),
        }


def _with_fixed_scores(origin: Origin, run: RunFolder) -> Origin:
    """Only where they vouch for every score of the run."""
    stored = StoredFixedScores.of(run)
    scores = stored.by_identity.get(origin.identity or "") if stored.from_the_start else None
    return origin.model_copy(update={"fixed_scores": scores})


def load(run: RunFolder) -> CalibrateResult:
    return CalibrateResult(run)
