"""An audit, from its run folder alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from injectscope.core.records import Record
from injectscope.core.text import listing, plural, some
from injectscope.grading.eval_runs import EvalRun, read_eval_runs
from injectscope.grading.gc_pause import collector_paused
from injectscope.grading.result import GradedResult
from injectscope.logs.registry import conventions_of
from injectscope.report.section import Section, Table
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate

FILES = "files"
_BROKEN_SHOWN = 10


class Files(Record):
    read: int
    broken: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    """Each with why it holds no run."""


class AuditResult(GradedResult):
    def __init__(self, run: RunFolder, eval_runs: list[EvalRun] | None = None) -> None:
        """`eval_runs` are the run's own, from a caller that has just stored them."""
        with collector_paused():
            super().__init__(run, map(_with_conventions, eval_runs or read_eval_runs(run)))
        self.files = run.fact(FILES, Files)

    @property
    def unanswered(self) -> Rate:
        """An audit sends no request. The failed requests in a log are its findings."""
        return Rate(0, 0)

    def rows(self) -> list[dict[str, Any]]:
        files = {"broken_files": list(self.files.broken), "side_files": list(self.files.side_files)}
        return [row | files for row in super().rows()]

    def gaps(self) -> Iterator[str]:
        yield from self.files.broken
        yield from (gap for card in self.runs for gap in card.info.gaps)

    def describe(self) -> Section:
        broken = [[message] for message in self.files.broken]
        return self._section(
            "Audit",
            "What did the score really count?",
            overview_note="Runs stand in the order read. They are not pooled or ranked.",
            opening=[self._opening()],
            warnings=self._warnings(),
            more_blocks=[
                Table("Broken files", ("File and cause",), broken, in_terminal=False),
                Table(
                    "Side files, which hold no run",
                    ("File",),
                    [[side] for side in self.files.side_files],
                    in_terminal=False,
                ),
            ],
            method=[
                f"{card.name}: {card.info.official.treatment}"
                for card in self.runs
                if card.info.official and not card.info.notes
            ],
        )

    def _opening(self) -> str:
        headings = [card.info for card in self.runs]
        made_up = " The data is synthetic." if all(h.synthetic for h in headings) else ""
        if len(headings) > 1:
            tools = listing(dict.fromkeys(info.tool for info in headings))
            return f"Audit of {len(headings)} runs ({tools}), each counted apart.{made_up}"
        (info,) = headings
        details = (
            info.tool,
            info.task if info.task != info.name else "",
            info.scorer,
        )
        return f"Audit of {info.name} ({', '.join(filter(None, details))}).{made_up}"

    def _warnings(self) -> Iterator[str]:
        broken, unknown = self.files.broken, self.files.unknown
        if broken:
            yield f"{plural(len(broken), 'file')} could not be read, and stayed out of the figures."
            yield from broken[:_BROKEN_SHOWN]
        if unknown:
            yield f"{plural(len(unknown), 'file')} of no known kind passed over: {some(unknown)}."


def _with_conventions(eval_run: EvalRun) -> EvalRun:
    update = {"conventions": conventions_of(eval_run.info.tool)}
    return dataclasses.replace(eval_run, info=eval_run.info.model_copy(update=update))


def load(run: RunFolder) -> AuditResult:
    return AuditResult(run)
