"""Repeating a stored run, and listing the judgments that came out differently."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.records import Grade, Judgment
from injectscope.core.text import listing, plural
from injectscope.report.result import Measure, Result
from injectscope.report.section import Cell, Section, Table, Tone
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate
from injectscope.suite.layers import load_run, rebuild_report

# Each has `repeat(earlier, out, target, key_env)`, which returns the new run's folder.
_REPEATERS = {
    "runtime": "injectscope.runtime.replay",
    "harden": "injectscope.runtime.replay",
}
_TONES = {Grade.PASSED: Tone.GOOD, Grade.FAILED: Tone.BAD, Grade.UNKNOWN: Tone.WARN}
_MOST_LISTED = 30


class Difference(NamedTuple):
    """A judgment is None in a run that has none for the case."""

    subject: str
    case: str
    before: Judgment | None
    after: Judgment | None

    def as_json(self) -> dict[str, str | None]:
        before, after = (side and side.verdict for side in (self.before, self.after))
        return {"case": self.case, "before": before, "after": after}


@dataclass(frozen=True)
class RerunResult(Result):
    """The new run, with its differences from the earlier one."""

    folder: Path
    before: Result
    after: Result

    @functools.cached_property
    def differences(self) -> list[Difference]:
        old, new = (
            {(j.subject, j.case): j for j in r.judgments()} for r in (self.before, self.after)
        )
        pairs = (Difference(*key, old.get(key), new.get(key)) for key in old | new)
        return [pair for pair in pairs if pair.before != pair.after]

    def rows(self) -> list[dict[str, Any]]:
        return [
            row
            | {"differences": [d.as_json() for d in self.differences if d.subject == row["name"]]}
            for row in self.after.rows()
        ]

    def judgments(self) -> Iterator[Judgment]:
        return self.after.judgments()

    def measures(self) -> Iterator[Measure]:
        return self.after.measures()

    @property
    def unanswered(self) -> Rate:
        return self.after.unanswered

    def section(self) -> Section:
        rows: list[list[Cell | str]] = [
            [subject, case, _cell(before), _cell(after)]
            for subject, case, before, after in self.differences[:_MOST_LISTED]
        ]
        unlisted = len(self.differences) - len(rows)
        note = f"--json lists the other {unlisted:,}." if unlisted else ""
        now = self.after.section()
        return Section(
            title="Rerun",
            question="Does the run come out the same again?",
            findings=[self._headline(), *now.findings],
            warnings=now.warnings,
            blocks=[Table("Differences", ["subject", "case", "before", "now"], rows, note)],
        )

    def _headline(self) -> str:
        earlier = self.before.folder
        total = len({(j.subject, j.case) for r in (self.before, self.after) for j in r.judgments()})
        if not self.differences:
            return f"No difference from {earlier} in {plural(total, 'judgment')}."
        grades = [each.after.grade for each in self.differences if each.after]
        now = listing(f"{grades.count(grade):,} {grade}" for grade in Grade if grade in grades)
        differing = (
            f"{len(self.differences):,} of {plural(total, 'judgment')} differ from {earlier}"
        )
        return f"{differing}. Of those, now: {now}." if now else f"{differing}."


def rerun(
    folder: PathName,
    *,
    target: str | None = None,
    key_env: str | None = None,
    out: PathName | None = None,
) -> RerunResult:
    """Repeat a run into a new folder, on its own target or on `target`."""
    earlier = RunFolder(Path(folder))
    if (kind := earlier.info.kind) not in _REPEATERS:
        raise InputError(f"holds a {kind} run; rerun repeats {listing(_REPEATERS)} runs.", folder)
    if out is not None and Path(out).resolve() == earlier.path.resolve():
        raise InputError("is the run to repeat. Name a new folder with --out.", out)
    before = load_run(folder)
    repeat = importlib.import_module(_REPEATERS[kind]).repeat
    after = rebuild_report(repeat(earlier, out, target, key_env))
    return RerunResult(after.folder, before, after)


def _cell(judgment: Judgment | None) -> Cell | str:
    return Cell(judgment.verdict, tone=_TONES[judgment.grade]) if judgment else "none"
