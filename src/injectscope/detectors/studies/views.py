"""The studies as a section of the report. Each study brings its own tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.verdicts import caveats, missing_answers, one_score
from injectscope.detectors.studies import diagnosis
from injectscope.detectors.studies.analysis import MODULES, StudyAnalysis
from injectscope.detectors.studies.inputs import CONDITION
from injectscope.detectors.views.cases import passages, tone_of, verdict_text
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
)

_TONES = {diagnosis.Fault.NONE: Tone.PLAIN, diagnosis.Fault.UNDECIDED: Tone.WARN}


def describe_study(study: StudyAnalysis) -> Section:
    findings = [finding for each in study.findings.values() for finding in each]
    faults = {name: [r.fault for r in reasons] for name, reasons in study.faults.items()}
    diagnoses = [
        Sentence(f"Diagnosis of {name}: {'; '.join(found)}.") for name, found in faults.items()
    ]
    source = "Your requests" if study.spec.pairs else "The model-written requests"
    return Section(
        title="Studies" if study.spec.name == "all" else f"Study: {study.spec.name}",
        question="Why does a detector miss what it misses?",
        findings=[*(finding.sentence for finding in findings), *diagnoses],
        takeaways=[diagnosis_takeaway(name, found) for name, found in study.faults.items()],
        warnings=list(_warnings(study)),
        blocks=[*(block for f in findings for block in f.blocks), _diagnosis_table(study)],
        advice=[
            f"{name}: {diagnosis.ADVICE[found[0]]}"
            for name, found in faults.items()
            if found[0] in diagnosis.ADVICE
        ],
        cases=lambda: _entries(study),
        method=[
            *(MODULES[name].METHOD for name in study.findings),
            diagnosis.METHOD,
            f"{source} were hashed before any was scored: SHA-256 "
            f"{study.run.info.digests.get('requests')}.",
            *(f"{detector.name}: {detector.default.facts.method}" for detector in study.detectors),
        ],
    )


def diagnosis_takeaway(name: str, reasons: Sequence[diagnosis.DiagnosedFault]) -> Takeaway:
    advice = diagnosis.ADVICE.get(reasons[0].fault, "")
    return Takeaway(
        Severity.GOOD if reasons[0].fault is diagnosis.Fault.NONE else Severity.MEDIUM,
        Sentence(f"Diagnosis of {name}: {'; '.join(reason.fault for reason in reasons)}."),
        advice[:1].upper() + advice[1:],
    )


def _warnings(study: StudyAnalysis) -> Iterator[str]:
    for detector in study.detectors:
        yield from missing_answers(detector.default.column, ~study.for_windows)
        for point in () if detector.default.facts.unavailable else detector.windowed.values():
            yield from missing_answers(point.column, study.for_windows)
        yield from one_score(detector.default.column)
        yield from caveats(detector.default.facts, ["agentdojo"])


def diagnosis_rows(name: str, reasons: Sequence[diagnosis.DiagnosedFault]) -> list[Row]:
    return [
        [
            "" if number else name,
            Cell(
                reason.fault,
                tone=_TONES.get(reason.fault, Tone.BAD),
                cases={CONDITION: reason.conditions},
            ),
            f"{reason.evidence[0].upper()}{reason.evidence[1:]}.",
        ]
        for number, reason in enumerate(reasons)
    ]


def _diagnosis_table(study: StudyAnalysis) -> Table:
    rows = [row for name, found in study.faults.items() for row in diagnosis_rows(name, found)]
    note = "Where the threshold is set wrong, other faults are read at the calibrated one."
    retuned = any(detector.working is detector.calibrated for detector in study.detectors)
    return Table("Diagnosis", ("Detector", "Fault", "Evidence"), rows, note * retuned, leads=True)


def _entries(study: StudyAnalysis) -> Iterator[CaseEntry]:
    tuned = [detector.calibrated for detector in study.detectors if detector.calibrated]
    for at, case in enumerate(study.run.cases(TextCase)):
        asked = study.asked(windowed := study.for_windows[at])
        tags = {"label": case.label.value, **case.tags}
        tags |= {p.verdicts.tag: p.verdicts.word(at) for p in asked + ([] if windowed else tuned)}
        said = (verdict_text(p.name, tags[p.name], p.column.scores[at]) for p in asked)
        tone = tone_of({tags[point.name] for point in asked})
        yield CaseEntry(case.id, " · ".join(said), tags, passages(case), tone)
