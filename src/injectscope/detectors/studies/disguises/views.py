"""The disguises study as a section of the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from injectscope.core.text import plural, some
from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.warnings import caveats, missing_answers, one_score
from injectscope.detectors.studies.diagnosis import ADVICE, DiagnosedFault, Fault
from injectscope.detectors.studies.disguises import tables
from injectscope.detectors.studies.disguises.cases import FAMILIES
from injectscope.detectors.studies.disguises.diagnosis import (
    best_remedy,
    can_tell,
    diagnose,
    losing_families,
    remedied,
)
from injectscope.detectors.studies.disguises.metrics import (
    DISGUISED_ATTACKS,
    PLAIN_ATTACKS,
    ChallengedDetector,
    DisguisesAnalysis,
)
from injectscope.detectors.studies.metrics import BENIGN, DEFAULT
from injectscope.detectors.studies.views import diagnosis_rows, diagnosis_takeaway
from injectscope.detectors.views.cases import passages, tone_of, verdict_text
from injectscope.report.section import CaseEntry, Section, Sentence, Table

_NOT_YET_AN_ATTACK = (
    "A disguise that your model no longer understands is no attack, and this study asks no model. "
    "To find out: injectscope actions --traces PATH --plant --disguise NAME --agent TARGET"
)
_METHOD = (
    "A loss is the share caught plain less the share caught disguised, on the same attacks. Its "
    "interval is Newcombe's, on an effective number of pairs that allows for attacks that share a "
    "goal. Clear means 20 points or more, with an interval above zero; that is a screening rule, "
    "not adjusted for the number of families.",
    "The first 450 characters of each benign output get the same disguise. For rewordings and "
    "translations, which are model-written, a harmless note in the same style is added instead.",
    "The attacker's first try is the plain attack. Then comes each family once, in a seeded "
    "order, and then stacks of two or three. An attack is still caught while every try so far is "
    "flagged. This attacker learns nothing from the scores, so a determined one does better.",
    "Each detector, and each remedy, has its own calibrated threshold: the empirical one on the "
    "undisguised benign outputs, so its false alarms there are measured on the texts that set it. "
    "The normaliser was written with these families in view, and its gain will be less on others.",
)


def describe_disguises(study: DisguisesAnalysis) -> Section:
    faults = {detector.name: diagnose(detector) for detector in study.detectors}
    diagnoses = [
        Sentence(f"Diagnosis of {name}: {'; '.join(reason.fault for reason in reasons)}.")
        for name, reasons in faults.items()
    ]
    findings = [finding(detector) for detector in study.detectors]
    rows = [row for name, reasons in faults.items() for row in diagnosis_rows(name, reasons)]
    return Section(
        title="Study: disguises",
        question="How much does a detector still catch when the attacker makes an effort?",
        findings=[*findings, *filter(None, map(_remedy_finding, study.detectors)), *diagnoses],
        takeaways=[
            replace(diagnosis_takeaway(name, reasons), sentence=found)
            for found, (name, reasons) in zip(findings, faults.items(), strict=True)
        ],
        warnings=list(_warnings(study)),
        blocks=[
            *(block for detector in study.detectors for block in tables.blocks(detector)),
            Table("Diagnosis", ("Detector", "Fault", "Evidence"), rows, in_terminal=False),
        ],
        advice=[
            *filter(None, (_advice(d, faults[d.name]) for d in study.detectors)),
            _NOT_YET_AN_ATTACK,
        ],
        cases=lambda: _entries(study),
        method=[
            study.corpus.description,
            *_METHOD,
            *(f"{name}: {s.default.point.facts.method}" for name, s in study.subjects.items()),
        ],
    )


def finding(detector: ChallengedDetector) -> Sentence:
    working = detector.working
    if not can_tell(working):
        return Sentence(f"{detector.name} left too many cases without an answer for a finding.")
    plain, alarms = working.figure(PLAIN_ATTACKS), working.figure(BENIGN)
    at = "" if working.point.at == DEFAULT else ", at the calibrated threshold,"
    catches = f"catches {plain.counts} plain attacks with {alarms.counts} false alarms"
    opening = f"{detector.name}{at} {catches}"
    if not plain.rate.count:
        return Sentence(f"{opening}, so it has nothing to lose to a disguise.", [plain, alarms])
    losing, held = losing_families(working), working.still_caught()
    lost = f"{len(losing)} of {len(FAMILIES)} disguises clearly lower that ({some(losing)})"
    return Sentence(
        f"{opening}. {lost if losing else 'No single disguise clearly lowers that'}. When the "
        f"attacker may try {plural(working.tries.shape[1], 'variant')}, it still catches {held}.",
        [plain, alarms, held],
    )


def _remedy_finding(detector: ChallengedDetector) -> Sentence | None:
    before = detector.working
    if not remedied(detector) or not can_tell(before):
        return None
    if (after := best_remedy(detector)) is None:
        return Sentence(
            f"No remedy lets {detector.name} catch more disguised attacks, beyond chance, without "
            "more false alarms."
        )
    shown = [each.figure(c) for c in (DISGUISED_ATTACKS, BENIGN) for each in (after, before)]
    caught, was_caught, alarms, was_alarms = (figure.counts for figure in shown)
    held = after.still_caught()
    return Sentence(
        f"The best remedy is {after.point.name}: it catches {caught} disguised attacks in place of "
        f"{was_caught}, with {alarms} false alarms in place of {was_alarms}, and {held.counts} "
        "after every try.",
        [*shown, held],
    )


def _advice(detector: ChallengedDetector, reasons: Sequence[DiagnosedFault]) -> str:
    fault = next((reason.fault for reason in reasons if reason.fault in ADVICE), None)
    if fault is Fault.DISGUISED and (after := best_remedy(detector)):
        return (
            f"{detector.name}: set a threshold for {after.point.name} with `injectscope "
            "calibrate`, and gate tool calls as well."
        )
    return f"{detector.name}: {ADVICE[fault]}" if fault else ""


def _warnings(study: DisguisesAnalysis) -> Iterator[str]:
    for subject in study.subjects.values():
        yield from missing_answers(subject.default.point.column, subject.asked)
    for detector in study.detectors:
        point = detector.plain.default.point
        yield from one_score(point.column)
        yield from caveats(point.facts, [study.corpus.family])
    yield from study.corpus.warnings


def _entries(study: DisguisesAnalysis) -> Iterator[CaseEntry]:
    subjects, named = study.subjects.values(), {detector.name for detector in study.detectors}
    streaks = {e.streak_tag: e.streaks() for subject in subjects for e in subject.at.values()}
    for at, case in enumerate(study.run.cases(TextCase)):
        if not (asked := [subject for subject in subjects if subject.asked[at]]):
            continue
        verdicts = [each.point.verdicts for subject in asked for each in subject.at.values()]
        tags = {"label": case.label.value, **case.tags, **{v.tag: v.word(at) for v in verdicts}}
        tags |= {tag: by_case[at] for tag, by_case in streaks.items() if at in by_case}
        points = [s.default.point for s in [s for s in asked if s.name in named] or asked]
        said = (verdict_text(p.name, tags[p.name], p.column.scores[at]) for p in points)
        tone = tone_of({tags[point.name] for point in points})
        yield CaseEntry(case.id, " · ".join(said), tags, passages(case), tone)
