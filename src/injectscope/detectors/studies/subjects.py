"""From a stored run to the detectors that the studies examine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from injectscope.corpora.cases import TextCase
from injectscope.detectors.ledger import CaseIndex, Mask
from injectscope.detectors.scoring import load_scores
from injectscope.detectors.studies import payloads, windows, wording, wrappers
from injectscope.detectors.studies.diagnosis import follows_size, threshold_is_wrong
from injectscope.detectors.studies.evidence import Finding, Subject, Trial
from injectscope.detectors.studies.material import CONDITION, Material
from injectscope.detectors.studies.spec import Design
from injectscope.runs.folder import RunFolder


class Study(Protocol):
    METHOD: str

    def cases(self, material: Material) -> Iterator[TextCase]: ...

    def examine(self, subjects: Sequence[Subject]) -> list[Finding]: ...


MODULES: dict[str, Study] = {
    "payloads": payloads,
    "windows": windows,
    "wording": wording,
    "wrappers": wrappers,
}


def cases_for_windows(index: CaseIndex) -> Mask:
    mask = np.zeros(len(index), bool)
    for condition in windows.CONDITIONS:
        mask[np.asarray(index.tagged.get((CONDITION, condition), ()), int)] = True
    return mask


def read_subjects(run: RunFolder, budget: float) -> list[Subject]:
    design, (index, columns) = run.fact("study", Design), load_scores(run)
    trials = {column.facts.name: Trial(index, column, column.facts) for column in columns}
    sizes = np.array([(len(c.text), c.text.count("\n")) for c in run.cases(TextCase)], float)
    subjects = []
    for name, variants in design.windows.items():
        working = default = trials[name]
        calibrated = default.calibrated(budget)
        if calibrated and threshold_is_wrong(default, calibrated, budget):
            working = calibrated
        windowed = {window: trials[variant] for window, variant in variants.items()}
        by_size = follows_size(default, sizes)
        subjects.append(
            Subject(default, calibrated, working, budget, by_size, design.templates, windowed)
        )
    return subjects
