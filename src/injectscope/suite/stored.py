"""Opening a stored run, whichever layer wrote it."""

from __future__ import annotations

from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.report.result import Result, publish
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import hold
from injectscope.suite.layer import Layer
from injectscope.suite.layers import LAYERS


def layer_of(run: RunFolder) -> Layer:
    if run.info.kind not in LAYERS:
        raise InputError(f'holds a run of unknown kind "{run.info.kind}".', run.path)
    return LAYERS[run.info.kind]


def load_run(folder: PathName) -> Result:
    """Judge a run folder's stored attempts again, offline."""
    run = RunFolder(Path(folder))
    return layer_of(run).load()(run)


def rebuild_report(folder: PathName) -> Result:
    """Write a run's `summary.json` and `report.html` again."""
    result = load_run(folder)
    with hold(result.folder):
        return publish(result)
