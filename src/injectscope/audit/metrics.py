"""What an audit counts beyond grading: its files, and each tool's own way of counting."""

from __future__ import annotations

import dataclasses

from injectscope.core.records import Record
from injectscope.grading.analysis.metrics import Scorecard
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Official, Score
from injectscope.logs.registry import conventions_of

FILES = "files"


class FilesRead(Record):
    """The fact `files` in `run.json`."""

    read: int
    broken: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    """Each with why it holds no run."""


def with_conventions(eval_run: EvalRun) -> EvalRun:
    update = {"conventions": conventions_of(eval_run.info.tool)}
    return dataclasses.replace(eval_run, info=eval_run.info.model_copy(update=update))


def official_of(eval_run: EvalRun) -> Official | None:
    """The score that another contract must not replace: the tool's, or our own run's."""
    if eval_run.info.official or not eval_run.info.is_own:
        return eval_run.info.official
    rate = Scorecard(eval_run).correct
    score, treatment = Score.mean(rate.count, rate.of), "It is under the run's own contract."
    return Official(metric="strict score", stored=score, recomputed=score, treatment=treatment)
