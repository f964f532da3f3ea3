"""Repeating a stored run, and comparing what comes back."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import PathName, relative_to
from injectscope.core.plugins import loading_only
from injectscope.report.result import Result, publish
from injectscope.runs.folder import BASE_FOLDER, RunFolder
from injectscope.runs.writer import DEFAULT_PARENT, open_run
from injectscope.suite.compare import Comparison, compare
from injectscope.suite.layers import layer_of, load_run, rebuild_report
from injectscope.suite.plan import Plan, PlannedStep, SuiteSpec
from injectscope.suite.result import SuiteResult
from injectscope.suite.run import run_steps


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
