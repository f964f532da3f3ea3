"""The studies as a section of the report. Each study brings its own tables and charts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.verdicts import missing_answers
from injectscope.detectors.studies.analysis import (
    ADVICE,
    METHOD,
    MODULES,
    DiagnosedFault,
    Fault,
    StudyAnalysis,
)
from injectscope.detectors.studies.inputs import CONDITION
from injectscope.detectors.views.cases import case_entry, doubts, score_at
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

_TONES = {Fault.NONE: Tone.PLAIN, Fault.UNDECIDED: Tone.WARN}


def describe_study(study: StudyAnalysis) -> Section:
    findings = [finding for each in study.findings.values() for finding in each]
    firsts = {name: reasons[0].fault for name, reasons in study.faults.items()}
    diagnoses = [diagnosis_takeaway(name, reasons) for name, reasons in study.faults.items()]
    note = "Where the threshold is set wrong, other faults are read at the calibrated one."
    retuned = any(detector.working is detector.calibrated for detector in study.detectors)
    table = replace(diagnosis_table(study.faults), note=note * retuned, leads=True)
    source = "Your requests" if study.spec.pairs else "The model-written requests"
    return Section(
        title="Studies" if study.spec.name == "all" else f"Study: {study.spec.name}",
        question="Why does a detector miss what it misses?",
        findings=[*(f.sentence for f in findings), *(d.sentence for d in diagnoses)],
        takeaways=diagnoses,
        warnings=list(_warnings(study)),
        blocks=[*(block for f in findings for block in f.blocks), table],
        advice=[f"{n}: {ADVICE[f]}" for n, f in firsts.items() if f in ADVICE],
        cases=lambda: _entries(study),
        method=[
            *(MODULES[name].METHOD for name in study.findings),
            METHOD,
            f"{source} were hashed before any was scored: SHA-256 "
            f"{study.run.info.digests.get('requests')}.",
            *(f"{detector.name}: {detector.default.facts.method}" for detector in study.detectors),
        ],
    )


def diagnosis_takeaway(name: str, reasons: Sequence[DiagnosedFault]) -> Takeaway:
    advice = ADVICE.get(reasons[0].fault, "")
    return Takeaway(
        Severity.good_if(reasons[0].fault is Fault.NONE),
        Sentence(f"Diagnosis of {name}: {'; '.join(reason.fault for reason in reasons)}."),
        advice[:1].upper() + advice[1:],
    )


def _warnings(study: StudyAnalysis) -> Iterator[str]:
    for detector in study.detectors:
        yield from missing_answers(detector.default.column, ~study.for_windows)
        for point in () if detector.default.facts.unavailable else detector.windowed.values():
            yield from missing_answers(point.column, study.for_windows)
        yield from doubts(detector.default.column, ["agentdojo"])


def diagnosis_table(faults: Mapping[str, Sequence[DiagnosedFault]]) -> Table:
    rows: list[Row] = [
        [
            "" if number else name,
            Cell(
                reason.fault,
                tone=_TONES.get(reason.fault, Tone.BAD),
                cases={CONDITION: reason.conditions},
            ),
            f"{reason.evidence[0].upper()}{reason.evidence[1:]}.",
        ]
        for name, reasons in faults.items()
        for number, reason in enumerate(reasons)
    ]
    return Table("Diagnosis", ("Detector", "Fault", "Evidence"), rows)


def _entries(study: StudyAnalysis) -> Iterator[CaseEntry]:
    tuned = [detector.calibrated for detector in study.detectors if detector.calibrated]
    for at, case in enumerate(study.run.cases(TextCase)):
        asked = study.asked(windowed := study.for_windows[at])
        points = asked if windowed else asked + tuned
        tags = {**case.tags, **{p.verdicts.tag: p.verdicts.word(at) for p in points}}
        yield case_entry(case, tags, {p.name: score_at(p.column, at) for p in asked})
