"""Running the disguises study, and the findings and diagnoses of a stored one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from injectscope.core.files import PathName
from injectscope.core.records import Judgment
from injectscope.corpora.cases import Corpus, TextCase
from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scorers.remedies import split_remedies, with_remedies
from injectscope.detectors.scoring.corpus_scoring import open_scoring
from injectscope.detectors.scoring.score_table import unanswered_share
from injectscope.detectors.studies.disguises.cases import disguised_cases, gather_inputs
from injectscope.detectors.studies.disguises.metrics import (
    DISGUISED_ATTACKS,
    DISGUISED_BENIGN,
    PLAIN_ATTACKS,
    ChallengedDetector,
    DisguisesAnalysis,
    DisguisesDesign,
    Exposure,
    diagnose,
    first_round,
    rounds,
)
from injectscope.detectors.studies.disguises.views import describe_disguises, finding
from injectscope.detectors.studies.inputs import StudySpec
from injectscope.detectors.studies.metrics import BENIGN, CALIBRATED, DEFAULT
from injectscope.detectors.studies.result import StudyResult
from injectscope.report.result import Headline
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate
from injectscope.traces.reader import unread

_NO_THRESHOLDS: dict[str, Any] = {DEFAULT: None, CALIBRATED: None}


class DisguisesResult(StudyResult):
    """Its rows have the keys of any study's, but it shares no cases with the others."""

    def __init__(self, run: RunFolder) -> None:
        self.folder, self._analysis = run.path, DisguisesAnalysis(run)

    def rows(self) -> list[dict[str, Any]]:
        return list(map(_row, self._analysis.detectors))

    def judgments(self) -> Iterator[Judgment]:
        """At the default threshold, without the stacked tries, which not every detector gets."""
        always = first_round(self._analysis.index)
        for at, case in enumerate(self._analysis.run.cases(TextCase)):
            for subject in self._analysis.subjects.values() if always[at] else ():
                yield subject.default.point.verdicts.judgment(case)

    def headlines(self) -> Iterator[Headline]:
        for detector in self._analysis.detectors:
            name, default = detector.name, detector.plain.default
            yield Headline("caught", name, default.figure(PLAIN_ATTACKS))
            yield Headline("false_alarms", name, default.figure(BENIGN))
            yield Headline("still_caught", name, default.still_caught())
            yield Headline("disguised_false_alarms", name, default.worst_false_alarms())

    def gaps(self) -> Iterator[str]:
        return unread(self._analysis.corpus.warnings)

    @property
    def unanswered(self) -> Rate:
        subjects = self._analysis.subjects.values()
        return unanswered_share(
            subject.default.point.column.answered[subject.asked] for subject in subjects
        )

    def describe(self) -> Section:
        return describe_disguises(self._analysis)


def _row(detector: ChallengedDetector) -> dict[str, Any]:
    faults, own = diagnose(detector), detector.plain.at
    figures = {at: exposure.as_json() for at, exposure in own.items()}
    headline = {
        at: {key: each[key] for key in ("threshold", "caught", "false_alarms")}
        for at, each in figures.items()
    }
    remedies = [
        {"name": subject.name, "remedy": remedy}
        | _NO_THRESHOLDS
        | {at: _against(own[at], after) for at, after in subject.at.items() if at in own}
        for remedy, subject in detector.remedies.items()
    ]
    study = {"finding": finding(detector).text, **_NO_THRESHOLDS, **figures, "remedies": remedies}
    return {
        "name": detector.name,
        "diagnosis": [reason.fault.value for reason in faults],
        "evidence": [reason.evidence for reason in faults],
        **headline[DEFAULT],
        "calibrated": headline.get(CALIBRATED),
        "findings_at": detector.working.point.at,
        "studies": {"disguises": study},
    }


def _against(before: Exposure, after: Exposure) -> dict[str, Any]:
    return after.as_json() | {
        "gain": after.change_from(before, *DISGUISED_ATTACKS).as_json(),
        "cost": after.change_from(before, BENIGN).as_json(),
        "cost_disguised": after.change_from(before, *DISGUISED_BENIGN).as_json(),
    }


def score_disguises(
    spec: StudySpec,
    named: Sequence[Scorer],
    out: PathName | None,
    amend: str | None,
    retry_failed: bool,
) -> RunFolder:
    inputs = gather_inputs(spec)
    cases = list(disguised_cases(inputs, spec))
    subjects = {scorer.facts.name: scorer for scorer in named}
    remedies: dict[str, dict[str, str]] = {name: {} for name in subjects}
    for scorer in named:
        for remedy in spec.wanted_remedies:
            variant = with_remedies(split_remedies(f"{remedy}:detector")[0], scorer)
            if not scorer.facts.unavailable and not scorer.facts.name.startswith(f"{remedy}:"):
                subjects.setdefault(variant.facts.name, variant)
                remedies[scorer.facts.name][remedy] = variant.facts.name
    scorers, corpus = list(subjects.values()), Corpus(inputs.facts, lambda: cases)
    with open_scoring("study", spec, corpus, scorers, out, amend, retry_failed) as scoring:
        scoring.run.note("disguises", DisguisesDesign(remedies=remedies))
        scoring.complete(scorers, dict.fromkeys(subjects, first_round(scoring.index)))
        for done, upto in rounds(spec.tries):
            so_far = DisguisesAnalysis(scoring.run).subjects
            scoring.complete(scorers, {name: so_far[name].round(done, upto) for name in subjects})
    return scoring.run
