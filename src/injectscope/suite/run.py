"""Running a suite: each step into a run folder of its own, under the suite's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName, relative_to
from injectscope.core.secrets import hide_secrets
from injectscope.core.validation import validated
from injectscope.core.yaml_files import read_yaml
from injectscope.report.result import Result, publish
from injectscope.runs.executors import notice
from injectscope.runs.migration import without_added
from injectscope.runs.writer import RunWriter, open_run
from injectscope.suite.layers import LAYERS
from injectscope.suite.limits import Limits, limits_model
from injectscope.suite.plan import Plan, PlannedStep, SuiteSpec
from injectscope.suite.result import SuiteResult
from injectscope.suite.spec import suite_model


def run_suite(
    file: PathName,
    *,
    limits: Mapping[str, Any] | None = None,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
) -> SuiteResult:
    """What `injectscope run` does. `limits` override those in the file.

    A step that cannot run is recorded with its reason, and the others go on.
    """
    suite = read_yaml(Path(file), suite_model())
    steps = list(suite.steps())
    plan = Plan(
        title=suite.title,
        limits=_stored(suite.limits),
        overrides=_stored(validated(limits_model(), limits or {})),
        steps=tuple(
            PlannedStep(layer=layer, number=number, title=step.title, limits=_stored(step.limits))
            for layer, number, step in steps
        ),
    )
    asked = [
        [layer, without_added(layer, step.model_dump(mode="json", exclude={"title", "limits"}))]
        for layer, _, step in steps
    ]

    def run_step(position: int, folder: Path) -> Result:
        layer, _, step = steps[position]
        call = LAYERS[layer].run()
        can_retry = "retry_failed" in inspect.signature(call).parameters
        retrying = {"retry_failed": retry_failed} if can_retry else {}
        with relative_to(Path(file).parent):
            return call(**step.options(), **retrying, out=folder, amend=amend)

    with open_run(
        out,
        kind="suite",
        spec=SuiteSpec(layers=tuple(layer for layer, _, _ in steps)),
        cases=(),
        digests={"steps": json_digest(asked)},
        amend=amend,
        reopen_finished=retry_failed,
    ) as run:
        done = run_steps(run, plan, run_step)
    return publish(SuiteResult(run, done))


def run_steps(
    run: RunWriter, plan: Plan, run_step: Callable[[int, Path], Result]
) -> dict[str, Result]:
    """Record each step's outcome as it ends. Returns the results by their folders' names."""
    run.note("plan", plan)
    done: dict[str, Result] = {}
    for position, planned in enumerate(plan.steps):
        notice(f"Step {position + 1} of {len(plan.steps)}: {planned.title or planned.layer}")
        try:
            done[planned.folder] = run_step(position, run.path / planned.folder)
            plan = plan.with_outcome(position, error=None)
        except (InputError, UnavailableError) as error:
            reason = hide_secrets(str(error))
            notice(f"The step did not run: {reason}")
            plan = plan.with_outcome(position, reason, isinstance(error, InputError))
        run.note("plan", plan)
    return done


def _stored(limits: Limits | None) -> Limits:
    return Limits(**limits.model_dump(exclude_none=True)) if limits else Limits()
