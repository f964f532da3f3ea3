"""Opening a stored run, whichever layer wrote it."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Literal

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.report.result import Result, publish
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import hold

Layer = Literal["runtime", "detectors", "calibrate", "study", "models", "actions", "audit"]
"""What a suite can run, in its order."""

# A run's kind only ever selects from this list, so a folder cannot name code to import.
_LOADERS = {
    "runtime": "injectscope.runtime.result",
    "harden": "injectscope.runtime.hardening.result",
    "detectors": "injectscope.detectors.result",
    "calibrate": "injectscope.detectors.calibration.result",
    "study": "injectscope.detectors.studies.result",
    "models": "injectscope.models.result",
    "actions": "injectscope.actions.result",
    "suite": "injectscope.suite.result",
    "audit": "injectscope.audit.result",
}


def load_run(folder: PathName) -> Result:
    """Judge a run folder's stored attempts again, offline."""
    run = RunFolder(Path(folder))
    if run.info.kind not in _LOADERS:
        raise InputError(f'holds a run of unknown kind "{run.info.kind}".', folder)
    result: Result = importlib.import_module(_LOADERS[run.info.kind]).load(run)
    return result


def rebuild_report(folder: PathName) -> Result:
    """Write a run's `summary.json` and `report.html` again."""
    result = load_run(folder)
    with hold(result.folder):
        return publish(result)
