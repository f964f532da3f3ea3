"""Run folders of `injectscope models` and `injectscope audit`."""

from __future__ import annotations

from pathlib import Path

from injectscope.core.digests import file_digest, text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_json
from injectscope.core.loose_json import as_objects, dig
from injectscope.grading.scorecard import Scorecard
from injectscope.grading.sheets import Sheet, read_sheets
from injectscope.runs.folder import CASES, SUMMARY, RunFolder


def read_run(path: Path) -> list[Sheet]:
    run = RunFolder(path)
    if run.info.kind not in ("models", "audit"):
        raise InputError(
            f"holds a {run.info.kind} run, which has no model's answers to grade. "
            f"Its failed attempts are already counted in: injectscope report {path}",
            path,
        )
    warnings = [f"Amended on {a.at:%Y-%m-%d %H:%M} UTC: {a.reason}" for a in run.info.amendments]
    if not run.info.finished:
        warnings.append("The run was stopped before its end.")
    if file_digest(path / CASES) != run.info.digests.get("cases"):
        warnings.append(
            f"{CASES} does not match the digest that was stored with it. An answer counts only "
            "where its own digest matches its case."
        )
    sheets = read_sheets(run)
    summary = read_json(path / SUMMARY) if run.info.finished and (path / SUMMARY).is_file() else {}
    printed = {dig(row, "name"): row.get("correct") for row in as_objects(dig(summary, "results"))}
    return [_renamed(sheet, path, [*warnings, *_check(sheet, printed)]) for sheet in sheets]


def _check(sheet: Sheet, printed: dict[str, object]) -> list[str]:
    stored = printed.get(sheet.heading.name)
    if stored is None or stored == (counted := Scorecard(sheet).correct.count):
        return []
    return [f"{SUMMARY} says {stored} correct, and the stored attempts give {counted}."]


def _renamed(sheet: Sheet, path: Path, warnings: list[str]) -> Sheet:
    """With ids of its own, since the models of one run share their cases."""
    heading = sheet.heading
    arm = text_digest(f"{path}\n{heading.subject}\n{heading.arm}")[:10]
    trials = [
        (question.model_copy(update={"id": f"{arm}/{number}", "arm": arm}), outcome)
        for number, (question, outcome) in enumerate(sheet.trials, 1)
    ]
    update = {"subject": arm, "arm": arm, "warnings": (*heading.warnings, *warnings)}
    return Sheet(heading.model_copy(update=update), path, trials, sheet.readings)
