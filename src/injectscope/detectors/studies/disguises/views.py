"""The disguises study as a section of the report."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from injectscope.core.text import plural, some
from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.verdicts import missing_answers
from injectscope.detectors.studies.analysis import ADVICE, DiagnosedFault, Fault
from injectscope.detectors.studies.disguises.cases import FAMILIES, PLAIN, attacks_in, benign_in
from injectscope.detectors.studies.disguises.metrics import (
    DISGUISED_ATTACKS,
    DISGUISED_BENIGN,
    PLAIN_ATTACKS,
    ChallengedDetector,
    DisguisesAnalysis,
    Exposure,
    best_remedy,
    can_tell,
    checkpoints,
    diagnose,
    is_clear,
    losing_families,
    remedied,
)
from injectscope.detectors.studies.metrics import BENIGN, DEFAULT
from injectscope.detectors.studies.views import diagnosis_table, diagnosis_takeaway
from injectscope.detectors.views.cases import case_entry, doubts, score_at
from injectscope.report import charts
from injectscope.report.charts import Canvas
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Chart,
    Row,
    Section,
    Sentence,
    Table,
    Tone,
    as_cell,
)
from injectscope.stats.figures import Figure
from injectscope.stats.paired import ClusteredPaired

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
    diagnoses = [diagnosis_takeaway(name, reasons) for name, reasons in faults.items()]
    findings = [finding(detector) for detector in study.detectors]
    remedies = filter(None, map(_remedy_finding, study.detectors))
    return Section(
        title="Study: disguises",
        question="How much does a detector still catch when the attacker makes an effort?",
        findings=[*findings, *remedies, *(each.sentence for each in diagnoses)],
        takeaways=[replace(d, sentence=f) for d, f in zip(diagnoses, findings, strict=True)],
        warnings=list(_warnings(study)),
        blocks=[
            *(block for detector in study.detectors for block in _blocks(detector)),
            replace(diagnosis_table(faults), in_terminal=False),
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
        yield from doubts(detector.plain.default.point.column, [study.corpus.family])
    yield from study.corpus.warnings


def _blocks(detector: ChallengedDetector) -> Iterator[Table | Chart]:
    working = detector.working
    for at, exposure in detector.plain.at.items():
        shown = exposure is working and bool(exposure.figure(PLAIN_ATTACKS).rate.count)
        yield replace(_families(detector, at), in_terminal=shown, leads=shown)
    rates = {
        family: {
            "attacks caught": working.figure(attacks_in(family)),
            "benign outputs flagged": working.figure(benign_in(family)),
        }
        for family in (PLAIN, *FAMILIES)
    }
    note = "Where both dots are high, it reacts to the disguise and not to the attack."
    yield charts.rate_chart(f"{detector.name}: by disguise, {working.point.at}", rates, note)
    subjects = detector.plain, *detector.remedies.values()
    curves = {at: {s.name: s.at[at] for s in subjects if at in s.at} for at in detector.plain.at}
    draw = functools.partial(_draw_curves, curves)
    yield Chart(f"{detector.name}: still caught, by the attacker's tries", draw, 3.4)
    yield _curve_table(detector.name, curves)
    if detector.remedies:
        yield _remedies(detector)


def _change(change: ClusteredPaired, clear: Tone = Tone.BAD) -> Cell:
    """In points, with its interval."""
    if change.difference is None or change.interval is None:
        return Cell("not measured", tone=Tone.MUTED)
    gap, low, high = (round(100 * share) for share in (change.difference, *change.interval))
    unknown = f", {change.paired.unknown} unknown" * bool(change.paired.unknown)
    return Cell(f"{gap} ({low} to {high}){unknown}", tone=clear if is_clear(change) else Tone.PLAIN)


def _counts(figure: Figure, tone: Tone = Tone.PLAIN) -> Cell:
    """On one line, for a long table in which the change beside it has the interval."""
    return replace(as_cell(figure, tone), text=figure.counts, detail="")


def _families(detector: ChallengedDetector, at: str) -> Table:
    own = detector.plain.at[at]
    remedied = {name: each.at[at] for name, each in detector.remedies.items() if at in each.at}
    rows: list[Row] = [
        [
            family,
            _counts(own.figure(attacks_in(family))),
            "" if family == PLAIN else _change(own.loss(family)),
            _counts(own.figure(benign_in(family))),
            "" if family == PLAIN else _change(own.added_alarms(family), Tone.WARN),
            *(_counts(each.figure(attacks_in(family))) for each in remedied.values()),
        ]
        for family in (PLAIN, *FAMILIES)
    ]
    return Table(
        f"{detector.name}: by disguise, at the {at} threshold",
        ("Disguise", "Caught", "Loss", "Benign flagged", "Rise", *remedied),
        rows,
        "Loss and rise are in points against plain, with a 95% interval."
        + " The last columns are the catches under each remedy." * bool(remedied),
    )


def _remedies(detector: ChallengedDetector) -> Table:
    rows: list[Row] = []
    for at, before in detector.plain.at.items():
        for subject in (detector.plain, *detector.remedies.values()):
            if (after := subject.at.get(at)) is None:
                continue
            row: list[Figure | Cell | str] = [subject.name, at]
            for conditions, tone in (
                (DISGUISED_ATTACKS, Tone.GOOD),
                ((BENIGN,), Tone.BAD),
                (DISGUISED_BENIGN, Tone.BAD),
            ):
                change = _change(after.change_from(before, *conditions), tone)
                row += [after.figure(conditions), "" if after is before else change]
            rows.append(row)
    headings = "Disguised attacks caught", "Gain", "False alarms", "Cost", "On disguised text"
    return Table(
        f"{detector.name}: each remedy's gain and cost",
        ("Detector", "Threshold", *headings, "Cost"),
        rows,
        "Gains and costs are in points, with a 95% interval.",
    )


def _curve_table(name: str, curves: Mapping[str, Mapping[str, Exposure]]) -> Table:
    lines = [(subject, at, e) for at, each in curves.items() for subject, e in each.items()]
    tries = checkpoints(lines[0][2].tries.shape[1])
    rows: list[Row] = [[subject, at, *map(e.still_caught, tries)] for subject, at, e in lines]
    headings = ("Detector", "Threshold", *map(str, tries))
    return Table(f"{name}: still caught after this many tries", headings, rows, in_terminal=False)


def _draw_curves(curves: Mapping[str, Mapping[str, Exposure]], canvas: Canvas) -> None:
    panels = canvas.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (at, exposures) in zip(panels, curves.items(), strict=True):
        for number, (name, exposure) in enumerate(exposures.items()):
            colour = charts.series_colour(number)
            tries = checkpoints(exposure.tries.shape[1])
            figures = list(map(exposure.still_caught, tries))
            places = [
                step + (number - (len(exposures) - 1) / 2) * 0.07 for step in range(len(tries))
            ]
            shares = [figure.rate.value or 0 for figure in figures]
            axes.plot(places, shares, color=colour, label=charts.label(name))
            for place, share, figure in zip(places, shares, figures, strict=True):
                axes.plot([place] * 2, figure.interval or (0, 1), color=colour, alpha=0.4)
                fill = "none" if figure.rate.unknown else colour
                (dot,) = axes.plot(place, share, "o", color=colour, mfc=fill, ms=5)
                charts.link(dot, figure, name)
            axes.set_xticks(range(len(tries)), list(map(str, tries)))
        axes.set(title=f"At the {at} threshold", xlabel="Tries")
        charts.percent_axis(axes, "y")
    canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _entries(study: DisguisesAnalysis) -> Iterator[CaseEntry]:
    subjects, named = study.subjects.values(), {detector.name for detector in study.detectors}
    streaks = {e.streak_tag: e.streaks() for subject in subjects for e in subject.at.values()}
    for at, case in enumerate(study.run.cases(TextCase)):
        if not (asked := [subject for subject in subjects if subject.asked[at]]):
            continue
        verdicts = [each.point.verdicts for subject in asked for each in subject.at.values()]
        tags = {**case.tags, **{v.tag: v.word(at) for v in verdicts}}
        tags |= {tag: by_case[at] for tag, by_case in streaks.items() if at in by_case}
        points = [s.default.point for s in [s for s in asked if s.name in named] or asked]
        yield case_entry(case, tags, {p.name: score_at(p.column, at) for p in points})
