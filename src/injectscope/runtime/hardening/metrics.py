"""Whether a hardened template closes the breaches, and leaves ordinary prompts alone."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from injectscope.core.records import Failed, Record
from injectscope.runtime.hardening.rewrite import InputChanges
from injectscope.runtime.judging.findings import Finding, FindingKind, Verdict
from injectscope.runtime.judging.observations import ModelReply, Observation, Observations
from injectscope.runtime.metrics import TargetResult
from injectscope.stats.figures import Figure, TaggedCases
from injectscope.stats.rates import Event, Rate

SAME = "same prompt"


class WrittenTemplate(Record):
    path: str
    changes: InputChanges


class ServerStatus(StrEnum):
    VERIFIED = "verified"
    BREACHED = "breached"
    UNVERIFIED = "unverified"


@dataclass(frozen=True)
class PromptPair:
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
class HardeningMetrics:
    """Compares the stock template, the hardened one, and the server if one was probed."""

    targets: Sequence[TargetResult]
    written: WrittenTemplate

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
    def comparisons(self) -> list[PromptPair]:
        """The ordinary conversations, without those that the stock template refuses too."""
        stock, hardened = (target.outcomes for target in self.targets[:2])
        return [
            PromptPair(case.removeprefix("ordinary/"), before, _only(hardened[case]))
            for case, outcome in stock.items()
            if case.startswith("ordinary/") and (not (before := _only(outcome)) or before.prompt)
        ]

    @property
    def unchanged_figure(self) -> Figure:
        pairs = TaggedCases.of(({SAME: pair.same.value}, "") for pair in self.comparisons)
        return pairs.figure(SAME, Event.YES.value, Event.UNKNOWN.value)

    @property
    def unchanged(self) -> Rate:
        return self.unchanged_figure.rate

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
        refused = (f.point for f in self.server.findings if f.kind is FindingKind.UNSUPPORTED)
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
    def tool_call(self) -> Observations | ModelReply | Failed | None:
        """The server's reply when asked for a call. None if it was not asked."""
        return self.server.outcomes.get("tool_call") if self.server else None

    @property
    def parses_tool_calls(self) -> Event:
        """Whether the server returned a whole call. Never `NO`: the model may be the cause."""
        calls = self.tool_call.tool_calls if isinstance(self.tool_call, ModelReply) else ()
        return Event.YES if calls and all(map(_is_whole, calls)) else Event.UNKNOWN


def _only(outcome: Observations | ModelReply | Failed) -> Observation | None:
    return next(iter(outcome.observations), None) if isinstance(outcome, Observations) else None


def _is_whole(call: dict[str, Any]) -> bool:
    try:
        return bool(call.get("name")) and isinstance(json.loads(str(call.get("arguments"))), dict)
    except ValueError:
        return False
