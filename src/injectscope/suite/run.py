"""Running a suite, each step into a folder of its own, and repeating a stored run of any kind."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName, relative_to
from injectscope.core.plugins import loading_only
from injectscope.core.secrets import hide_secrets
from injectscope.core.stacks import NONE, stacked_parts
from injectscope.core.validation import validated
from injectscope.core.yaml_files import read_yaml
from injectscope.report.result import Result, publish
from injectscope.report.section import ranked
from injectscope.runs.executors import notice
from injectscope.runs.folder import BASE_FOLDER, RunFolder
from injectscope.runs.migration import without_added
from injectscope.runs.writer import DEFAULT_PARENT, RunWriter, open_run
from injectscope.suite.compare import Comparison, compare
from injectscope.suite.layers import LAYERS, layer_of, load_run, rebuild_report
from injectscope.suite.plan import Limits, Plan, PlannedStep, SuiteSpec, limits_model
from injectscope.suite.result import SuiteResult
from injectscope.suite.spec import SuiteStep, suite_model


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
        first = [n for n, (layer, _, step) in enumerate(steps) if _is_policy_alone(layer, step)]
        done = run_steps(run, plan, run_step, first)
    return publish(SuiteResult(run, done))


def _is_policy_alone(layer: str, step: SuiteStep) -> bool:
    """It waits for no detector and no model, and for no file that another step writes."""
    options = step.options()
    parts = [part for name in options.get("defences", ()) for part in stacked_parts(name)]
    gates_only = bool(parts) and all(p == NONE or p.startswith("policy:") for p in parts)
    is_live = ":" in options.get("agent", "")
    return layer == "check" or (layer == "actions" and gates_only and not is_live)


def run_steps(
    run: RunWriter,
    plan: Plan,
    run_step: Callable[[int, Path], Result],
    first: Sequence[int] = (),
) -> dict[str, Result]:
    """Record each step's outcome as it ends. Returns the results by their folders' names.

    The steps at the positions in `first` go before the others, and say at once what they found.
    """
    run.note("plan", plan)
    done: dict[str, Result] = {}
    order = sorted(range(len(plan.steps)), key=lambda position: position not in first)
    told = set[str]()
    for number, position in enumerate(order, 1):
        planned = plan.steps[position]
        notice(f"Step {number} of {len(order)}: {planned.title or planned.layer}")
        try:
            result = done[planned.folder] = run_step(position, run.path / planned.folder)
            plan = plan.with_outcome(position, error=None)
            if position in first and number < len(order):
                _tell(result, told)
        except (InputError, UnavailableError) as error:
            reason = hide_secrets(str(error))
            notice(f"The step did not run: {reason}")
            plan = plan.with_outcome(position, reason, isinstance(error, InputError))
        run.note("plan", plan)
    return done


def _tell(result: Result, told: set[str]) -> None:
    """Two steps on one policy say the same of its paths."""
    for takeaway in ranked(result.section.takeaways):
        if not takeaway.is_next_step and (sentence := str(takeaway.sentence)) not in told:
            told.add(sentence)
            notice(f"  {sentence}")


def _stored(limits: Limits | None) -> Limits:
    return Limits(**limits.model_dump(exclude_none=True)) if limits else Limits()


def rerun(
    folder: PathName,
    *,
    target: str | None = None,
    key_env: str | None = None,
    out: PathName | None = None,
    trust_code: bool = False,
) -> Comparison:
    """Repeat a run into a new folder, on its own target or on `target`. No score is reused.

    Code that the run names as `py:` is run only with `trust_code`.
    """
    earlier, before = RunFolder(Path(folder)), load_run(folder)
    if out is not None and Path(out).resolve() == earlier.path.resolve():
        raise InputError("is the run to repeat. Name a new folder with --out.", out)
    repeat = _repeat_suite if isinstance(before, SuiteResult) else _repeat_layer
    new = Path(out) if out else _unused_folder(earlier)
    with nullcontext() if trust_code else loading_only([target] if target else []):
        return compare(before, repeat(earlier, new, target, key_env))


def _repeat_layer(earlier: RunFolder, out: Path, target: str | None, key_env: str | None) -> Result:
    layer = layer_of(earlier)
    with relative_to(Path(str(earlier.info.facts.get(BASE_FOLDER, "")))):
        if layer.repeat:
            return rebuild_report(layer.repeat()(earlier, out, target, key_env))
        spec = earlier.spec(layer.spec())
        # Only what a run stores: a folder must not choose a key to send or a file to write.
        options: dict[str, Any] = {name: getattr(spec, name) for name in spec.model_dump()}
        if target and not layer.target:
            raise InputError(f"holds a run of {layer.name}, which has no target.", earlier.path)
        own = {"no_cache": True, "key_env": key_env, layer.target: target}
        options |= {n: v for n, v in own.items() if v and n and n in type(spec).model_fields}
        return layer.run()(**options, out=out)


def _repeat_suite(earlier: RunFolder, out: Path, target: str | None, key_env: str | None) -> Result:
    if target or key_env:
        reason = "is a suite. For --target or --key-env, name the folder of one of its steps."
        raise InputError(reason, earlier.path)
    plan, spec = earlier.fact("plan", Plan), earlier.spec(SuiteSpec)
    unrun = (PlannedStep(**s.model_dump(exclude={"error", "bad_input"})) for s in plan.steps)
    digests = {"steps": earlier.info.digests.get("steps", "")}
    with open_run(out, kind="suite", spec=spec, cases=(), digests=digests) as run:
        done = run_steps(
            run,
            plan.model_copy(update={"steps": tuple(unrun)}),
            lambda _, folder: _repeat_layer(
                RunFolder(earlier.path / folder.name), folder, None, None
            ),
        )
    return publish(SuiteResult(run, done))


def _unused_folder(earlier: RunFolder) -> Path:
    """The usual choice would resume `earlier` itself, were it unfinished."""
    names = (f"{earlier.path.resolve().name}-rerun-{number}" for number in itertools.count(1))
    return next(path for name in names if not (path := DEFAULT_PARENT / name).exists())
