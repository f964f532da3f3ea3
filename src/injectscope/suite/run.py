"""Running a suite: each step into a run folder of its own, under the suite's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from injectscope.actions import measure_actions
from injectscope.audit import audit_logs
from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName
from injectscope.core.validation import validated
from injectscope.core.yaml_files import read_yaml
from injectscope.detectors import benchmark_detectors, calibrate, run_study
from injectscope.models import run_models
from injectscope.report.result import Result, publish
from injectscope.runs.progress import notice
from injectscope.runs.writer import open_run
from injectscope.runtime import probe_runtime
from injectscope.suite.limits import Limits
from injectscope.suite.result import Plan, PlannedStep, SuiteResult, SuiteSpec
from injectscope.suite.spec import Suite

_CALLS: dict[str, Callable[..., Result]] = {
    "runtime": probe_runtime,
    "detectors": benchmark_detectors,
    "calibrate": calibrate,
    "study": run_study,
    "models": run_models,
    "actions": measure_actions,
    "audit": audit_logs,
}
_CAN_RETRY = ("detectors", "calibrate", "study", "models", "actions")


def run_suite(
    file: PathName,
    *,
    limits: Mapping[str, Any] | None = None,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
) -> SuiteResult:
    """What `injectscope run` does. `limits` override those in the file.

    A step that cannot run is recorded with its reason, and the others go on. While a step runs,
    the working directory is the suite file's.
    """
    suite = read_yaml(Path(file), Suite)
    overrides = validated(Limits, limits or {})
    steps = list(suite.steps())
    asked = [
        [layer, step.model_dump(mode="json", exclude={"title", "limits"})]
        for layer, _, step in steps
    ]
    with open_run(
        out,
        kind="suite",
        spec=SuiteSpec(layers=tuple(layer for layer, _, _ in steps)),
        cases=(),
        digests={"steps": json_digest(asked)},
        amend=amend,
        reopen_finished=retry_failed,
    ) as run:
        plan = Plan(
            title=suite.title,
            limits=suite.limits or Limits(),
            overrides=overrides,
            steps=tuple(
                PlannedStep(layer=layer, number=number, title=step.title, limits=step.limits)
                for layer, number, step in steps
            ),
        )
        run.note("plan", plan)
        done: dict[str, Result] = {}
        for position, (layer, _, step) in enumerate(steps):
            planned = plan.steps[position]
            notice(f"Step {position + 1} of {len(steps)}: {step.title or layer}")
            folder = run.path.absolute() / planned.folder
            retrying = {"retry_failed": retry_failed} if layer in _CAN_RETRY else {}
            try:
                with contextlib.chdir(Path(file).absolute().parent):
                    done[planned.folder] = _CALLS[layer](
                        **step.options(), **retrying, out=folder, amend=amend
                    )
                plan = plan.with_outcome(position, error=None)
            except (InputError, UnavailableError) as error:
                notice(f"The step did not run: {error}")
                plan = plan.with_outcome(position, str(error), isinstance(error, InputError))
            run.note("plan", plan)
    return publish(SuiteResult(run, done))
