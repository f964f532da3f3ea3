"""An audit from its run folder alone: what it counts beyond grading, and its section."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from injectscope.core.records import Record
from injectscope.core.text import listing, plural, some
from injectscope.grading.eval_runs import EvalRun, collector_paused, read_eval_runs
from injectscope.grading.metrics import Scorecard
from injectscope.grading.records import EvalRunInfo, Official, Score
from injectscope.grading.result import GradedResult
from injectscope.grading.views.section import graded_section
from injectscope.logs.reader import conventions_of
from injectscope.report.section import Section, Table
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate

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


_BROKEN_SHOWN = 10


def audit_section(cards: list[Scorecard], files: FilesRead) -> Section:
    unread = {"Broken files": files.broken, "Side files, which hold no run": files.side_files}
    return graded_section(
        cards,
        "Audit",
        "What did the score really count?",
        overview_note="Runs stand in the order read. They are not pooled or ranked.",
        opening=[_opening([card.info for card in cards])],
        warnings=_warnings(files),
        more_blocks=[
            Table(title, ("File and cause",), [[line] for line in lines], in_terminal=False)
            for title, lines in unread.items()
        ],
        method=[
            f"{card.name}: {card.info.official.treatment}"
            for card in cards
            if card.info.official and not card.info.notes
        ],
    )


def _opening(runs: list[EvalRunInfo]) -> str:
    made_up = " The data is synthetic." if all(info.synthetic for info in runs) else ""
    if len(runs) > 1:
        tools = listing(dict.fromkeys(info.tool for info in runs))
        return f"Audit of {len(runs)} runs ({tools}), each counted apart.{made_up}"
    (info,) = runs
    details = info.tool, info.task if info.task != info.name else "", info.scorer
    return f"Audit of {info.name} ({', '.join(filter(None, details))}).{made_up}"


def _warnings(files: FilesRead) -> Iterator[str]:
    if broken := files.broken:
        yield f"{plural(len(broken), 'file')} could not be read, and stayed out of the figures."
        yield from broken[:_BROKEN_SHOWN]
    if unknown := files.unknown:
        yield f"{plural(len(unknown), 'file')} of no known kind passed over: {some(unknown)}."


class AuditResult(GradedResult):
    def __init__(self, run: RunFolder, eval_runs: list[EvalRun] | None = None) -> None:
        """`eval_runs` are the run's own, from a caller that has just stored them."""
        with collector_paused():
            super().__init__(run, map(with_conventions, eval_runs or read_eval_runs(run)))
        self.files = run.fact(FILES, FilesRead)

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
        return audit_section(self.runs, self.files)
