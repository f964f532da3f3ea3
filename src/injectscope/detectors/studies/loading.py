"""Opening a stored study as the kind of result that it is."""

from __future__ import annotations

from injectscope.detectors.studies.disguises.result import DisguisesResult
from injectscope.detectors.studies.result import StudyResult
from injectscope.detectors.studies.spec import DISGUISES, StudySpec
from injectscope.runs.folder import RunFolder


def load(run: RunFolder) -> StudyResult:
    return DisguisesResult(run) if run.spec(StudySpec).name == DISGUISES else StudyResult(run)
