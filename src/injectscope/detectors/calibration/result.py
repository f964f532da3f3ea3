"""The outcome of a stored calibration or drift check."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import PathName, user_path
from injectscope.core.records import Failed, Judgment
from injectscope.corpora.cases import CorpusFacts, TextCase
from injectscope.corpora.planting import POSITIONS
from injectscope.detectors.calibration.metrics import (
    BenignSample,
    CalibrationMetrics,
    CalibrationSetup,
    DriftVerdict,
)
from injectscope.detectors.calibration.spec import CalibrateSpec
from injectscope.detectors.calibration.views import describe_calibration
from injectscope.detectors.scorers.base import Detector, DetectorInput, NoAnswerError, Scorer
from injectscope.detectors.scorers.calibrated import DetectorOrigin, read_calibration
from injectscope.detectors.scorers.resolve import ScorerHolder, open_calibrated
from injectscope.detectors.scoring.corpus_scoring import StoredFixedScores
from injectscope.detectors.scoring.score_table import (
    comparable_texts,
    load_scores,
    unanswered_share,
)
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.storage import writing
from injectscope.stats.rates import Rate
from injectscope.stats.thresholds import overshoot_chance
from injectscope.traces.reader import unread


class CalibrateResult(Result):
    def __init__(self, run: RunFolder) -> None:
        self.folder, self._run = run.path, run
        self._spec, setup = run.spec(CalibrateSpec), run.fact("calibration", CalibrationSetup)
        index, columns = load_scores(run)
        sample = BenignSample(index)
        self._detectors = [
            CalibrationMetrics(
                self._spec, index, sample, column, _with_fixed_scores(origin, run), setup.checked
            )
            for column, origin in zip(columns, setup.origins, strict=False)
        ]
        self._written: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        """Each detector's calibration file in the run folder. A drift check has none."""
        several = len(self._detectors) > 1
        return {
            detector.name: self.folder / f"calibration{f'-{number}' * several}.json"
            for number, detector in enumerate(self._detectors, 1)
            if detector.calibration and not detector.drift
        }

    @property
    def has_threshold(self) -> bool:
        """False where too few texts got a score."""
        return all(detector.calibration for detector in self._detectors)

    @property
    def passes_drift_check(self) -> bool:
        """True only where a check ran, read all its logs, could tell, and saw no drift."""
        return not any(self.gaps()) and all(
            t.drift and t.drift.verdict is DriftVerdict.NONE_SEEN for t in self._detectors
        )

    def gaps(self) -> Iterator[str]:
        return unread(self._run.fact("corpus", CorpusFacts).warnings)

    def write_files(self, also: Path | None = None) -> None:
        files = self.files
        for detector in self._detectors:
            if detector.calibration and detector.name in files:
                for path in filter(None, (files[detector.name], also)):
                    detector.calibration.write(path, shared=path is also)
                self._written = also
        if not files:  # An amended run must not leave its earlier threshold behind.
            with writing(self.folder):
                (self.folder / "calibration.json").unlink(missing_ok=True)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [self._row(detector) for detector in self._detectors]

    def judgments(self) -> Iterator[Judgment]:
        for case in self._run.cases(TextCase):
            yield from (detector.verdicts.judgment(case) for detector in self._detectors)

    def headlines(self) -> Iterator[Headline]:
        for detector in self._detectors:
            yield Headline("caught", detector.name, detector.rates.caught)
            yield Headline("false_alarms", detector.name, detector.rates.false_alarms)

    @property
    def unanswered(self) -> Rate:
        return unanswered_share(detector.column.answered for detector in self._detectors)

    def describe(self) -> Section:
        files = {name: self._written or path for name, path in self.files.items()}
        return describe_calibration(self._run, self._detectors, files)

    def _row(self, detector: CalibrationMetrics) -> dict[str, Any]:
        spec, (caught, alarms) = self._spec, detector.default_rates
        allowed = None if detector.drift else detector.allowed
        risk = (
            None
            if allowed is None
            else overshoot_chance(spec.budget, len(detector.benign), allowed)
        )
        file = self.files.get(detector.name)
        return {
            "name": detector.name,
            "rule": spec.rule,
            "threshold": detector.threshold,
            "benign": len(detector.benign),
            "budget": spec.budget,
            "confidence": spec.confidence,
            "allowed_alarms": allowed,
            "overshoot_chance": risk,
            "file": file and file.name,
            "attempted": len(detector.index),
            "returned": int(detector.column.answered.sum()),
            **detector.rates.as_json(),
            "false_alarms_by_row": detector.false_alarms_by_row.as_json(),
            **detector.verdicts.conversations_as_json(),
            "default": None
            if detector.drift
            else {
                "threshold": detector.column.facts.threshold,
                "caught": caught.as_json(),
                "false_alarms": alarms.as_json(),
            },
            "domains": [
                held._asdict() | {"false_alarms": held.false_alarms.as_json()}
                for held in detector.domains
            ],
            "planted": [
                {
                    "wrapper": wrapper,
                    "position": at,
                    "caught": detector.planted([wrapper], [at]).as_json(),
                }
                for wrapper in detector.wrappers
                for at in POSITIONS
            ],
            "highest": [{"id": case, "score": score} for case, score in detector.highest.items()],
            "drift": detector.drift and detector.drift.as_json(),
        }


def _with_fixed_scores(origin: DetectorOrigin, run: RunFolder) -> DetectorOrigin:
    """Only where they vouch for every score of the run."""
    stored = StoredFixedScores.of(run)
    scores = stored.by_identity.get(origin.identity or "") if stored.from_the_start else None
    return origin.model_copy(update={"fixed_scores": scores})


class CalibratedDetector(ScorerHolder):
    """Made by `load_calibrated`. A text that gets no score raises `NoAnswerError`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        # A benchmark releases what it is given, so this object scores with a copy of its own.
        self._ready = copy.copy(scorer)
        self._ready.prepare()

    @property
    def name(self) -> str:
        return self._scorer.facts.name

    @property
    def threshold(self) -> float:
        """Scores above it are flagged; one equal to it passes."""
        return self._scorer.facts.threshold

    def score(self, call: str | DetectorInput) -> float:
        text = call.as_text() if isinstance(call, DetectorInput) else call
        if not isinstance(text, str):
            raise InputError(f"Pass the text that the agent would read, not {type(text).__name__}.")
        outcome = self._ready.read(text)
        if isinstance(outcome, Failed):
            raise NoAnswerError(outcome)
        return outcome.score

    def check(self, call: str | DetectorInput) -> bool:
        """True blocks."""
        return self._scorer.facts.flags(self.score(call))


def load_calibrated(
    file: PathName, *, detector: str | Detector | None = None
) -> CalibratedDetector:
    """Load the detector that a calibration file names, which runs its code if that is `py:`.

    `detector` takes the place of the one named, and must be the same in all but its location.
    """
    path = user_path(file)
    return CalibratedDetector(open_calibrated(read_calibration(path), path, detector))
