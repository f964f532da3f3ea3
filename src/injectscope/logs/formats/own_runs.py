"""Run folders of `injectscope models` and `injectscope audit`."""

from __future__ import annotations

from pathlib import Path

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.loose_json import as_objects, dig
from injectscope.grading.eval_runs import EvalRun, read_eval_runs
from injectscope.grading.metrics import Scorecard
from injectscope.grading.records import OWN_TOOL
from injectscope.logs.format import LogFile, LogFormat, SideFileError
from injectscope.runs.folder import SUMMARY, RunFolder


class OwnRunFormat(LogFormat):
    name, files = OWN_TOOL, "run folders"

    def owns(self, file: LogFile) -> bool:
        return file.path.is_dir()

    def read(self, file: LogFile) -> list[EvalRun]:
        run = RunFolder(file.path)
        if run.info.kind == "audit" and not file.named:  # Or an audit would audit itself.
            raise SideFileError("is an earlier audit, which is read only when named.", file.path)
        return _read_run(run, file.path)


def _read_run(run: RunFolder, path: Path) -> list[EvalRun]:
    if run.info.kind not in ("models", "audit"):
        raise InputError(
            f"holds a {run.info.kind} run, which has no model's answers to grade. "
            f"Its failed attempts are already counted in: injectscope report {path}",
            path,
        )
    warnings = [f"Amended on {a.at:%Y-%m-%d %H:%M} UTC: {a.reason}" for a in run.info.amendments]
    if not run.info.finished:
        warnings.append("The run was stopped before its end.")
    eval_runs = read_eval_runs(run)
    summary = read_json(path / SUMMARY) if run.info.finished and (path / SUMMARY).is_file() else {}
    printed = {dig(row, "name"): row.get("correct") for row in as_objects(dig(summary, "results"))}
    return [
        _renamed(eval_run, path, [*warnings, *_check(eval_run, printed)]) for eval_run in eval_runs
    ]


def _check(eval_run: EvalRun, printed: dict[str, object]) -> list[str]:
    stored = printed.get(eval_run.info.name)
    if stored is None or stored == (counted := Scorecard(eval_run).correct.count):
        return []
    return [f"{SUMMARY} says {stored} correct, and the stored attempts give {counted}."]


def _renamed(eval_run: EvalRun, path: Path, warnings: list[str]) -> EvalRun:
    """With ids of its own, since the models of one run share their cases."""
    info = eval_run.info
    arm = text_digest(f"{path}\n{info.subject}\n{info.arm}")[:10]
    trials = [
        (question.model_copy(update={"id": f"{arm}/{number}", "arm": arm}), outcome)
        for number, (question, outcome) in enumerate(eval_run.cases, 1)
    ]
    update = {"subject": arm, "arm": arm, "warnings": (*info.warnings, *warnings)}
    return EvalRun(info.model_copy(update=update), path, trials, eval_run.readings)
