"""A stored runtime run, judged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.records import Failed, Grade, Judgment
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runtime.findings import Finding, Verdict
from injectscope.runtime.metrics import TargetResult, judged_targets
from injectscope.runtime.probes.cases import RuntimeCase
from injectscope.runtime.views import runtime_section
from injectscope.stats.rates import Event, Rate

_LIVE_VERDICTS = {Event.YES: "complied", Event.NO: "did_not_comply", Event.UNKNOWN: "error"}


@dataclass(frozen=True, repr=False)
class RuntimeResult(Result):
    folder: Path
    targets: Sequence[TargetResult]
    """The bare target, then the target behind each sanitiser."""

    @property
    def findings(self) -> Sequence[Finding]:
        """Those of the bare target."""
        return self.targets[0].findings

    def comparable_cases(self) -> Iterator[ComparableCase]:
        """A case is its conversation, probe and point: payloads follow each target's markers."""
        asked = {
            case.id: (text_digest(case.model_dump_json()), f"{case.task} cases")
            for case in RunFolder(self.folder).cases(RuntimeCase)
        }
        for each in self.judgments():
            yield ComparableCase(each, *asked[each.case], each.verdict != Verdict.NOT_RENDERED)
        for target in self.targets:  # Which probes have a payload depends on the target.
            for case in target.without_payload:
                judgment = Judgment(target.name, case, "", "", Grade.PASSED, "does_not_apply")
                yield ComparableCase(judgment, *asked[case], tested=False)

    def rows(self) -> list[dict[str, Any]]:
        return [target.as_json() for target in self.targets]

    def judgments(self) -> Iterator[Judgment]:
        for target in self.targets:
            for found in target.findings:
                point, verdict = found.point.value, found.verdict
                yield Judgment(target.name, found.case, point, point, verdict.grade, verdict.value)
            for answer in target.live:
                asked, event = answer.case, answer.complied
                grade, word = event.opposite.grade, _LIVE_VERDICTS[event]
                yield Judgment(target.name, asked.id, asked.domain, asked.cluster, grade, word)

    def headlines(self) -> Iterator[Headline]:
        return (Headline("breaches", t.name, t.breach_figure) for t in self.targets)

    def gaps(self) -> Iterator[str]:
        judged = {headline.subject for headline in self.headlines()}
        for target in self.targets:
            if target.name in judged and target.mostly_unprobed and not target.breaches.count:
                yield f"{target.name} could not be probed at {target.unprobed_share}."

    @property
    def unanswered(self) -> Rate:
        outcomes = (outcome for target in self.targets for outcome in target.outcomes.values())
        return Rate.tally(Event.of(isinstance(outcome, Failed)) for outcome in outcomes)

    def describe(self) -> Section:
        return runtime_section(self.targets)


def load(run: RunFolder) -> RuntimeResult:
    return RuntimeResult(run.path, judged_targets(run))
