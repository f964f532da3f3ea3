"""Running each study and the diagnosis on the scores of a stored run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, load_scores
from injectscope.detectors.studies import payloads, windows, wording, wrappers
from injectscope.detectors.studies.diagnosis import diagnose, follows_size, threshold_is_wrong
from injectscope.detectors.studies.inputs import CONDITION, StudyInputs
from injectscope.detectors.studies.metrics import OperatingPoint, StudiedDetector, StudyFinding
from injectscope.detectors.studies.spec import StudyDesign, StudySpec
from injectscope.runs.folder import RunFolder


class Study(Protocol):
    METHOD: str

    def cases(self, inputs: StudyInputs) -> Iterator[TextCase]: ...

    def examine(self, detectors: Sequence[StudiedDetector]) -> list[StudyFinding]: ...


MODULES: dict[str, Study] = {
    "payloads": payloads,
    "windows": windows,
    "wording": wording,
    "wrappers": wrappers,
}


def cases_for_windows(index: CaseIndex) -> Mask:
    return index.select({CONDITION: windows.CONDITIONS}).mask


class StudyAnalysis:
    def __init__(self, run: RunFolder) -> None:
        self.run, self.spec = run, run.spec(StudySpec)
        self.detectors = _read_detectors(run, self.spec.budget)
        self.for_windows = cases_for_windows(self.detectors[0].default.index)
        self.findings = {name: MODULES[name].examine(self.detectors) for name in self.spec.studies}
        self.faults = {detector.name: diagnose(detector) for detector in self.detectors}

    def asked(self, windowed: bool) -> list[OperatingPoint]:
        """Those that were given the windows study's cases, or those that were given the rest."""
        if windowed:
            return [point for detector in self.detectors for point in detector.windowed.values()]
        return [detector.default for detector in self.detectors]


def _read_detectors(run: RunFolder, budget: float) -> list[StudiedDetector]:
    design, (index, columns) = run.fact("study", StudyDesign), load_scores(run)
    points = {column.facts.name: OperatingPoint(index, column, column.facts) for column in columns}
    sizes = np.array([(len(c.text), c.text.count("\n")) for c in run.cases(TextCase)], float)
    detectors = []
    for name, variants in design.windows.items():
        working = default = points[name]
        calibrated = default.calibrated(budget)
        if calibrated and threshold_is_wrong(default, calibrated, budget):
            working = calibrated
        windowed = {window: points[variant] for window, variant in variants.items()}
        by_size = follows_size(default, sizes)
        detectors.append(
            StudiedDetector(
                default, calibrated, working, budget, by_size, design.templates, windowed
            )
        )
    return detectors
