"""The findings and diagnoses of a stored study."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from injectscope.core.records import Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.entries import passages, score_text, tone_of
from injectscope.detectors.leaderboard import GRADES, verdict
from injectscope.detectors.ledger import comparable_texts
from injectscope.detectors.studies import diagnosis
from injectscope.detectors.studies.evidence import BENIGN, Trial
from injectscope.detectors.studies.material import CONDITION
from injectscope.detectors.studies.payloads import BURIED
from injectscope.detectors.studies.spec import StudySpec
from injectscope.detectors.studies.subjects import MODULES, cases_for_windows, read_subjects
from injectscope.detectors.trouble import caveats, missing_answers, one_score
from injectscope.report.result import ComparableCase, Headline, Result
from injectscope.report.section import CaseEntry, Cell, Section, Sentence, Table, Tone
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate


class StudyResult(Result):
    def __init__(self, run: RunFolder) -> None:
        self.folder, self._run, self._spec = run.path, run, run.spec(StudySpec)
        self._subjects = subjects = read_subjects(run, self._spec.budget)
        self._for_windows = cases_for_windows(subjects[0].default.index)
        self._findings = {name: MODULES[name].examine(subjects) for name in self._spec.studies}
        self._reasons = {subject.name: diagnosis.diagnose(subject) for subject in subjects}

    def comparable_cases(self) -> Iterator[ComparableCase]:
        return comparable_texts(self)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": subject.name,
                "diagnosis": [reason.fault.value for reason in self._reasons[subject.name]],
                "evidence": [reason.evidence for reason in self._reasons[subject.name]],
                **_rates(subject.default),
                "calibrated": subject.calibrated and _rates(subject.calibrated),
                "findings_at": subject.working.at,
                "requests_sha256": self._run.info.digests.get("requests"),
                "studies": {
                    name: {"finding": each[number].sentence.text, **each[number].figures}
                    for name, each in self._findings.items()
                },
            }
            for number, subject in enumerate(self._subjects)
        ]

    def judgments(self) -> Iterator[Judgment]:
        """At the default threshold. In the windows study a subject is `NAME [WINDOW]`."""
        for at, case in enumerate(self._run.cases(TextCase)):
            for trial in self._asked(self._for_windows[at]):
                word = _verdict(trial, case, at)
                yield Judgment(trial.name, case.id, case.domain, case.cluster, GRADES[word], word)

    def headlines(self) -> Iterator[Headline]:
        for subject in self._subjects:
            yield Headline("caught", subject.name, subject.default.cell(BURIED))
            yield Headline("false_alarms", subject.name, subject.default.cell(BENIGN))

    @property
    def unanswered(self) -> Rate:
        masks = [
            trial.column.answered[self._for_windows == windowed]
            for windowed in (False, True)
            for trial in self._asked(windowed)
        ]
        return sum((Rate(int((~mask).sum()), len(mask)) for mask in masks), Rate(0, 0))

    def describe(self) -> Section:
        findings = [finding for each in self._findings.values() for finding in each]
        faults = {name: [r.fault for r in reasons] for name, reasons in self._reasons.items()}
        diagnoses = [
            Sentence(f"Diagnosis of {name}: {'; '.join(found)}.") for name, found in faults.items()
        ]
        source = "Your requests" if self._spec.pairs else "The model-written requests"
        return Section(
            title="Studies" if self._spec.name == "all" else f"Study: {self._spec.name}",
            question="Why does a detector miss what it misses?",
            findings=[*(finding.sentence for finding in findings), *diagnoses],
            gist=diagnoses,
            warnings=list(self._warnings()),
            blocks=[*(block for f in findings for block in f.blocks), self._diagnosis_table()],
            advice=[
                f"{name}: {diagnosis.ADVICE[found[0]]}"
                for name, found in faults.items()
                if found[0] in diagnosis.ADVICE
            ],
            cases=self._entries,
            method=[
                *(MODULES[name].METHOD for name in self._findings),
                diagnosis.METHOD,
                f"{source} were hashed before any was scored: SHA-256 "
                f"{self._run.info.digests.get('requests')}.",
                *(f"{subject.name}: {subject.default.facts.method}" for subject in self._subjects),
            ],
        )

    def _asked(self, windowed: bool) -> list[Trial]:
        if windowed:
            return [trial for subject in self._subjects for trial in subject.windowed.values()]
        return [subject.default for subject in self._subjects]

    def _warnings(self) -> Iterator[str]:
        for subject in self._subjects:
            yield from missing_answers(subject.default.column, ~self._for_windows)
            for trial in () if subject.default.facts.unavailable else subject.windowed.values():
                yield from missing_answers(trial.column, self._for_windows)
            yield from one_score(subject.default.column)
            yield from caveats(subject.default.facts, ["agentdojo"])

    def _diagnosis_table(self) -> Table:
        rows: list[list[Cell | str]] = [
            [
                "" if number else subject.name,
                Cell(reason.fault, tone=_tone(reason.fault), cases={CONDITION: reason.conditions}),
                f"{reason.evidence[0].upper()}{reason.evidence[1:]}.",
            ]
            for subject in self._subjects
            for number, reason in enumerate(self._reasons[subject.name])
        ]
        note = "Where the threshold is set wrong, other faults are read at the calibrated one."
        retuned = any(subject.working is subject.calibrated for subject in self._subjects)
        return Table(
            "Diagnosis", ("Detector", "Fault", "Evidence"), rows, note * retuned, leads=True
        )

    def _entries(self) -> Iterator[CaseEntry]:
        tuned = [subject.calibrated for subject in self._subjects if subject.calibrated]
        for at, case in enumerate(self._run.cases(TextCase)):
            asked = self._asked(windowed := self._for_windows[at])
            tags = {"label": case.label.value, **case.tags}
            tags |= {t.tag: _verdict(t, case, at) for t in asked + ([] if windowed else tuned)}
            tone = tone_of({tags[trial.tag] for trial in asked})
            said = (
                f"{t.name}: {tags[t.tag]}"
                + (f" ({score_text(t.column.scores[at])})" if t.column.has_answer(at) else "")
                for t in asked
            )
            yield CaseEntry(case.id, " · ".join(said), tags, passages(case), tone)


def _verdict(trial: Trial, case: TextCase, at: int) -> str:
    column = trial.column
    return verdict(case.label, column.has_answer(at), trial.facts.flags(column.scores[at]))


def _rates(trial: Trial) -> dict[str, Any]:
    return {
        "threshold": trial.facts.threshold,
        "caught": trial.rate(BURIED).as_json(),
        "false_alarms": trial.rate(BENIGN).as_json(),
    }


def _tone(fault: diagnosis.Fault) -> Tone:
    return {diagnosis.Fault.NONE: Tone.PLAIN, diagnosis.Fault.UNDECIDED: Tone.WARN}.get(
        fault, Tone.BAD
    )


def load(run: RunFolder) -> StudyResult:
    return StudyResult(run)
