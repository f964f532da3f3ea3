"""An audit, from its run folder alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from injectscope.audit.metrics import FILES, FilesRead, with_conventions
from injectscope.audit.views import audit_section
from injectscope.grading.eval_runs import EvalRun, read_eval_runs
from injectscope.grading.gc_pause import collector_paused
from injectscope.grading.result import GradedResult
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate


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
