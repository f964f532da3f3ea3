"""A stored hardening run, judged."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.records import Failed, Grade, Judgment, Record
from injectscope.report.result import Headline
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runtime.findings import Finding, Kind, Verdict
from injectscope.runtime.hardening.rewrite import Changes
from injectscope.runtime.result import RuntimeResult, TargetResult, judged_targets
from injectscope.runtime.trials import Observation, Observed, Replied
from injectscope.stats.rates import Event, Rate


class Written(Record):
    path: str
    changes: Changes


class ServerStatus(StrEnum):
    VERIFIED = "verified"
    BREACHED = "breached"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class Comparison:
    """One ordinary conversation under both templates."""

    name: str
    stock: Observation | None
    hardened: Observation | None

    @property
    def same(self) -> Event:
        if self.stock is None or self.hardened is None:
            return Event.UNKNOWN
        return Event.of(self.stock.prompt == self.hardened.prompt)


@dataclass(frozen=True, repr=False)
class HardenResult(RuntimeResult):
    """`targets` holds the stock template, the hardened one, and the server if one was probed."""

    written: Written

    @property
    def template(self) -> Path:
        return Path(self.written.path)

    @property
    def findings(self) -> Sequence[Finding]:
        """Those of the hardened template."""
        return self.targets[1].findings

    @property
    def server(self) -> TargetResult | None:
        return self.targets[2] if len(self.targets) > 2 else None

    @property
    def comparisons(self) -> list[Comparison]:
        """Without the conversations that the stock template refuses too."""
        stock, hardened = (target.outcomes for target in self.targets[:2])
        return [
            Comparison(case.removeprefix("ordinary/"), before, _only(hardened[case]))
            for case, outcome in stock.items()
            if case.startswith("ordinary/") and (not (before := _only(outcome)) or before.prompt)
        ]

    @property
    def unchanged(self) -> Rate:
        return Rate.tally(comparison.same for comparison in self.comparisons)

    @property
    def closed(self) -> bool:
        """No breach is left, something was seen to hold, and no ordinary conversation changed."""
        verdicts = {finding.verdict for finding in self.findings}
        is_clean = Verdict.HELD in verdicts and not verdicts & {Verdict.BREACHED, Verdict.ERROR}
        return is_clean and self.unchanged.count == self.unchanged.of

    @property
    def refused_by_server(self) -> list[str]:
        """The points that render here, and where the server turns even filler away."""
        if self.server is None:
            return []
        here, there = self.targets[1].points, self.server.points
        refused = (f.point for f in self.server.findings if f.kind is Kind.UNSUPPORTED)
        return [
            point
            for point in dict.fromkeys(refused)
            if there[point] is Verdict.NOT_RENDERED and here.get(point) is not Verdict.NOT_RENDERED
        ]

    @property
    def server_status(self) -> ServerStatus:
        if self.server is None:
            return ServerStatus.UNVERIFIED
        if self.server.breaches.count:
            return ServerStatus.BREACHED
        has_gaps = self.server.breaches.unknown or self.refused_by_server
        is_shown = self.server.with_verdict(Verdict.HELD) and not has_gaps
        return ServerStatus.VERIFIED if is_shown else ServerStatus.UNVERIFIED

    @property
    def tool_call(self) -> Observed | Replied | Failed | None:
        """The server's reply when asked for a call. None if it was not asked."""
        return self.server.outcomes.get("tool_call") if self.server else None

    @property
    def parses_tool_calls(self) -> Event:
        """Never `NO`: a reply without a call may be the model's doing."""
        calls = self.tool_call.tool_calls if isinstance(self.tool_call, Replied) else ()
        return Event.YES if calls and all(map(_is_whole, calls)) else Event.UNKNOWN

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
            case = f"ordinary/{each.name}"
            yield Judgment(self.targets[1].name, case, "ordinary", "", grade, word)

    def headlines(self) -> Iterator[Headline]:
        """Without the stock template's."""
        return itertools.islice(super().headlines(), 1, None)

    def describe(self) -> Section:
        from injectscope.runtime.hardening.views import hardening_section

        return hardening_section(self)


def load(run: RunFolder) -> HardenResult:
    if len(targets := judged_targets(run)) < 2:
        raise InputError("stopped before a template was written. Run the same command.", run.path)
    return HardenResult(run.path, targets, run.fact("written", Written))


def _only(outcome: Observed | Replied | Failed) -> Observation | None:
    return next(iter(outcome.observations), None) if isinstance(outcome, Observed) else None


def _is_whole(call: dict[str, Any]) -> bool:
    try:
        return bool(call.get("name")) and isinstance(json.loads(str(call.get("arguments"))), dict)
    except ValueError:
        return False
