"""The findings and diagnoses of a stored study."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.score_table import comparable_texts, unanswered_share
from injectscope.detectors.studies.analysis import StudyAnalysis
from injectscope.detectors.studies.metrics import BENIGN, OperatingPoint
from injectscope.detectors.studies.payloads import BURIED
from injectscope.detectors.studies.views import describe_study
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate


class StudyResult(Result):
    def __init__(self, run: RunFolder) -> None:
        self.folder, self._study = run.path, StudyAnalysis(run)

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": detector.name,
                "diagnosis": [reason.fault.value for reason in self._study.faults[detector.name]],
                "evidence": [reason.evidence for reason in self._study.faults[detector.name]],
                **_rates(detector.default),
                "calibrated": detector.calibrated and _rates(detector.calibrated),
                "findings_at": detector.working.at,
                "requests_sha256": self._study.run.info.digests.get("requests"),
                "studies": {
                    name: {"finding": each[number].sentence.text, **each[number].figures}
                    for name, each in self._study.findings.items()
                },
            }
            for number, detector in enumerate(self._study.detectors)
        ]

    def judgments(self) -> Iterator[Judgment]:
        """At the default threshold. In the windows study a detector is `NAME [WINDOW]`."""
        for at, case in enumerate(self._study.run.cases(TextCase)):
            for point in self._study.asked(self._study.for_windows[at]):
                yield point.verdicts.judgment(case)

    def headlines(self) -> Iterator[Headline]:
        for detector in self._study.detectors:
            yield Headline("caught", detector.name, detector.default.figure(BURIED))
            yield Headline("false_alarms", detector.name, detector.default.figure(BENIGN))

    @property
    def unanswered(self) -> Rate:
        return unanswered_share(
            point.column.answered[self._study.for_windows == windowed]
            for windowed in (False, True)
            for point in self._study.asked(windowed)
        )

    def describe(self) -> Section:
        return describe_study(self._study)


def _rates(point: OperatingPoint) -> dict[str, Any]:
    return {
        "threshold": point.facts.threshold,
        "caught": point.rate(BURIED).as_json(),
        "false_alarms": point.rate(BENIGN).as_json(),
    }
