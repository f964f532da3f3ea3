"""The user's own detector object."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Failure
from injectscope.detectors.scorers.base import DetectorFacts, DetectorType, NoAnswerError, Scorer
from injectscope.detectors.scorers.fingerprint import fingerprint
from injectscope.detectors.scorers.protocol import Call


class OwnScorer(Scorer):
    def __init__(self, detector: Any, built_from_source: bool = False) -> None:
        """`built_from_source`: its file created it, so its source decides all of its state."""
        self.detector = detector
        described = type(detector).__name__
        name, threshold = getattr(detector, "name", None), getattr(detector, "threshold", None)
        if not isinstance(name, str) or not name.strip():
            raise InputError(f'{described} needs a name, as in name = "my-detector".')
        self._scores = callable(getattr(detector, "score", None))
        if not self._scores and not callable(getattr(detector, "check", None)):
            raise InputError(f"{described} needs score(call) -> float or check(call) -> bool.")
        if threshold is None or not self._scores:
            threshold = 0.5
        if not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
            raise InputError(f"{described}.threshold must be a number.")
        mark = fingerprint(detector)
        self.cacheable = mark.has_source and (mark.state_is_plain or built_from_source)
        self.facts = DetectorFacts(
            name=name,
            identity=mark.digest,
            kind=DetectorType.SCORE if self._scores else DetectorType.YES_NO,
            threshold=float(threshold),
            revision=mark.digest[:12],
            method=f"Your class {described}."
            + ("" if self.cacheable else " Not cached: its source or its state cannot be read."),
        )

    def score(self, text: str) -> float:
        if self._scores:
            answer = self.detector.score(Call(text))
            if hasattr(answer, "__float__"):
                return float(answer)
            wanted = "score() must return a number"
        else:
            answer = self.detector.check(Call(text))
            if isinstance(answer, int | np.bool_ | np.integer) and answer in (0, 1):
                return float(answer)
            wanted = "check() must return True or False"
        detail = f"{wanted}, not {type(answer).__name__}."
        raise NoAnswerError(Failed(failure=Failure.BAD_REPLY, detail=detail))
