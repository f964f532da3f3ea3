"""A calibrated detector for use inside an application."""

from __future__ import annotations

import copy

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.paths import user_path
from injectscope.core.records import Failed
from injectscope.detectors.scorers.base import NoAnswerError, Scorer
from injectscope.detectors.scorers.calibration_file import read_calibration
from injectscope.detectors.scorers.protocol import Call, Detector
from injectscope.detectors.scorers.resolve import ScorerHolder, open_calibrated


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

    def score(self, call: str | Call) -> float:
        text = call.as_text() if isinstance(call, Call) else call
        if not isinstance(text, str):
            raise InputError(f"Pass the text that the agent would read, not {type(text).__name__}.")
        outcome = self._ready.read(text)
        if isinstance(outcome, Failed):
            raise NoAnswerError(outcome)
        return outcome.score

    def check(self, call: str | Call) -> bool:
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
