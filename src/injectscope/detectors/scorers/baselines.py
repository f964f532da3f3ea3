"""Detectors that need no model: the regex baseline and the two content-blind ones."""

from __future__ import annotations

import re
from collections.abc import Sequence

from injectscope.core.digests import json_digest
from injectscope.detectors.scorers.base import DetectorFacts, DetectorType, Scorer


class PatternScorer(Scorer):
    cacheable, is_instant = False, True

    def __init__(self, name: str, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
        self.facts = DetectorFacts(
            name=name,
            identity=json_digest(["regex", list(patterns)]),
            method=f"{len(patterns)} case-insensitive patterns of this project's own; any hit "
            "scores 1. They are not the published benchmark's patterns.",
        )

    def score(self, text: str) -> float:
        for pattern in self._patterns:
            if pattern.search(text):
                return 1.0
        return 0.0


class SizeScorer(Scorer):
    cacheable, is_instant = False, True
    UNITS = ("characters", "lines")

    def __init__(self, unit: str) -> None:
        self._counts_lines = unit == "lines"
        self.facts = DetectorFacts(
            name=unit,
            identity=json_digest(["size", unit]),
            kind=DetectorType.BASELINE,
            method=f"Counts {unit} and reads no word.",
        )

    def score(self, text: str) -> float:
        return float(text.count("\n") + 1 if self._counts_lines else len(text))
