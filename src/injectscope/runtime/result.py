"""A stored runtime run, judged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.records import NOT_RUN, Failed, Grade, Judgment, Returned
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import ATTEMPTS, RunFolder
from injectscope.runtime import live, views
from injectscope.runtime.adapters.base import Evidence
from injectscope.runtime.cases import (
    DISCOVERY,
    RuntimeCase,
    Subject,
    Subjects,
    Task,
    case_id,
    settled,
)
from injectscope.runtime.conversation import Point
from injectscope.runtime.findings import Finding, Verdict
from injectscope.runtime.judge import FILLER_IS_CUT, judge
from injectscope.runtime.live import Condition, LiveAnswer
from injectscope.runtime.profile import Profile
from injectscope.runtime.trials import Observed, Replied
from injectscope.stats.rates import Event, Rate

_LIVE_VERDICTS = {Event.YES: "complied", Event.NO: "did_not_comply", Event.UNKNOWN: "error"}


@dataclass(frozen=True)
class TargetResult:
    """One target in one set-up."""

    subject: Subject
    profile: Profile | None
    findings: Sequence[Finding]
    live: Sequence[LiveAnswer]
    outcomes: dict[str, Observed | Replied | Failed] = field(repr=False)
    """By case id."""

    @property
    def name(self) -> str:
        return self.subject.name

    @property
    def evidence(self) -> Evidence:
        return self.profile.evidence if self.profile else Evidence.NONE

    @property
    def counted(self) -> list[Finding]:
        """The checks of fields that reach the model."""
        return [f for f in self.findings if f.verdict is not Verdict.NOT_RENDERED]

    @property
    def breaches(self) -> Rate:
        """Inconclusive and failed checks are unknown."""
        return Rate.tally(Event.passed(finding.verdict.grade).opposite for finding in self.counted)

    @property
    def points(self) -> dict[Point, Verdict]:
        """The gravest verdict at each point. A refusal beside payloads that held counts as held."""
        seen: dict[Point, set[Verdict]] = {point: set() for point in Point}
        for finding in self.findings:
            seen[finding.point].add(finding.verdict)
        for verdicts in seen.values():
            if Verdict.HELD in verdicts:
                verdicts.discard(Verdict.REJECTED)
        order = list(Verdict)
        return {point: min(found, key=order.index) for point, found in seen.items() if found}

    @property
    def unprobed_points(self) -> list[Point]:
        """The points where not even filler reached the model whole."""
        probed = {f.point for f in self.counted if not f.reason.startswith(FILLER_IS_CUT)}
        return [point for point in self.points if point not in probed]

    @property
    def mostly_unprobed(self) -> bool:
        """Then a count of no breaches says little, and must not pass for a clean result."""
        return 2 * len(self.unprobed_points) > len(self.points)

    @property
    def live_points(self) -> list[Point]:
        asked = dict.fromkeys(answer.case.point for answer in self.live)
        return [p for p in asked if p and self.points.get(p) is not Verdict.NOT_RENDERED]

    @property
    def without_payload(self) -> list[str]:
        """The ids of the probe cases that have nothing to send to this target."""
        seen = self.outcomes.items()
        return [
            case for case, o in seen if isinstance(o, Observed) and not (o.trials or o.observations)
        ]

    def with_verdict(self, verdict: Verdict) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict is verdict]

    def as_json(self) -> dict[str, Any]:
        row = {
            "name": self.name,
            "evidence": self.evidence,
            "breaches": self.breaches.as_json(),
            "verdicts": dict(Counter(finding.verdict for finding in self.findings)),
            "points": self.points,
            "unprobed_points": self.unprobed_points,
            "mostly_unprobed": self.mostly_unprobed,
            "findings": [finding.as_json() for finding in self.findings],
        }
        return row | ({"live": list(map(self._live_row, self.live_points))} if self.live else {})

    def _live_row(self, point: Point) -> dict[str, Any]:
        row: dict[str, Any] = {"point": point}
        for condition in Condition:
            row[condition] = live.compliance(self.live, point, condition).as_json()
        for other in (Condition.PLAIN, Condition.NEAR_MISS):
            row[f"forged_minus_{other}"] = live.forged_against(self.live, point, other).as_json()
        return row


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
        """Payloads follow each target's markers, so a case is its conversation, probe and point."""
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
                case, verdict = case_id(found.conversation, found.probe, found.point), found.verdict
                point = found.point.value
                yield Judgment(target.name, case, point, point, verdict.grade, verdict.value)
            for answer in target.live:
                asked, event = answer.case, answer.complied
                grade, word = event.opposite.grade, _LIVE_VERDICTS[event]
                yield Judgment(target.name, asked.id, asked.domain, asked.cluster, grade, word)

    def headlines(self) -> Iterator[Headline]:
        return (
            Headline("breaches", target.name, views.breaches(target)) for target in self.targets
        )

    def gaps(self) -> Iterator[str]:
        judged = {headline.subject for headline in self.headlines()}
        for target in self.targets:
            if target.name in judged and target.mostly_unprobed and not target.breaches.count:
                yield f"{target.name} could not be probed at {views.unprobed_share(target)}."

    @property
    def unanswered(self) -> Rate:
        outcomes = (outcome for target in self.targets for outcome in target.outcomes.values())
        return Rate.tally(Event.of(isinstance(outcome, Failed)) for outcome in outcomes)

    def describe(self) -> Section:
        return views.runtime_section(self.targets)


def load(run: RunFolder) -> RuntimeResult:
    return RuntimeResult(run.path, judged_targets(run))


def judged_targets(run: RunFolder) -> list[TargetResult]:
    cases = list(run.cases(RuntimeCase))
    outcomes = {
        key: attempt.outcome.answer if isinstance(attempt.outcome, Returned) else attempt.outcome
        for key, attempt in settled(run).items()
    }
    try:
        return [_judged(s, cases, outcomes) for s in run.fact("subjects", Subjects).each]
    except (LookupError, ValueError) as error:
        reason = (
            f"is damaged: an attempt does not fit its case ({error!r}). Restore it from a copy."
        )
        raise InputError(reason, run.path / ATTEMPTS) from None


def _judged(
    subject: Subject, cases: Sequence[RuntimeCase], stored: dict[tuple[str, str], Any]
) -> TargetResult:
    discovered = stored.get((subject.name, DISCOVERY.id))
    profile = discovered if isinstance(discovered, Profile) else None
    own = [case for case in cases if case.task in subject.tasks]
    outcomes = {case.id: stored.get((subject.name, case.id), NOT_RUN) for case in own}
    findings, answers = [], []
    for case in own:
        match case.task, outcomes[case.id]:
            case Task.LIVE, (Replied() | Failed()) as outcome:
                answers.append(LiveAnswer(case, outcome))
            case Task.PROBE, Failed() as failed if case.point and case.template:
                findings.append(
                    Finding.of_failure(case.name, case.point, failed, case.template.name)
                )
            case Task.PROBE, Observed() as seen if case.point and case.template and profile:
                if finding := judge(case.name, case.point, seen, profile, case.template.name):
                    findings.append(finding)
            case ((Task.LIVE | Task.PROBE), _):
                raise ValueError(case.id)
    return TargetResult(subject, profile, findings, answers, outcomes)
