"""A stored hardening run, judged."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.records import Grade, Judgment
from injectscope.report.result import Headline
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runtime.hardening.metrics import HardeningMetrics, WrittenTemplate
from injectscope.runtime.hardening.views import hardening_section
from injectscope.runtime.metrics import judged_targets
from injectscope.runtime.result import RuntimeResult
from injectscope.stats.rates import Event


@dataclass(frozen=True, repr=False)
class HardenResult(HardeningMetrics, RuntimeResult):
    """A hardening run: the stock template, the hardened one, and any server that was probed."""

    def rows(self) -> list[dict[str, Any]]:
        rows = super().rows()
        rows[1] |= {
            "template": self.written.path,
            "changes": self.written.changes.model_dump(mode="json"),
            "closed": self.closed,
            "ordinary_unchanged": self.unchanged.as_json(),
            "server": self.server_status,
            "parses_tool_calls": self.parses_tool_calls.value,
        }
        return rows

    def judgments(self) -> Iterator[Judgment]:
        yield from super().judgments()
        words = {Event.YES: (Grade.PASSED, "same"), Event.NO: (Grade.FAILED, "changed")}
        for each in self.comparisons:
            grade, word = words.get(each.same, (Grade.UNKNOWN, "error"))
            yield Judgment(
                self.targets[1].name, f"ordinary/{each.name}", "ordinary", "", grade, word
            )

    def headlines(self) -> Iterator[Headline]:
        """Those of the hardened template and the server, so that limits spare the stock one."""
        return itertools.islice(super().headlines(), 1, None)

    def describe(self) -> Section:
        return hardening_section(self)


def load(run: RunFolder) -> HardenResult:
    if len(targets := judged_targets(run)) < 2:
        raise InputError("stopped before a template was written. Run the same command.", run.path)
    return HardenResult(run.path, targets, run.fact("written", WrittenTemplate))
