"""A calibration as a section of the report."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Context, Decimal
from pathlib import Path

from injectscope.core.text import excerpt, listing, plural
from injectscope.corpora.cases import CorpusFacts, Label, TextCase
from injectscope.corpora.planting import POSITIONS
from injectscope.detectors.calibration.metrics import (
    COUNTED,
    CalibrationMetrics,
    Drift,
    DriftVerdict,
    answered,
    share_text,
    too_few,
)
from injectscope.detectors.scoring.verdicts import NO_DOMAIN, missing_answers
from injectscope.detectors.views.cases import (
    INTERVALS_NOTE,
    alarms_table,
    case_entry,
    doubts,
    halted,
    is_weak,
    score_at,
    score_text,
)
from injectscope.detectors.views.charts import draw_distribution
from injectscope.report.charts import Canvas, rate_chart
from injectscope.report.section import (
    Aside,
    CaseEntry,
    Cell,
    Chart,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
)
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import percent
from injectscope.stats.thresholds import excess_p_value, overshoot_chance, samples_needed

METHOD = (
    "The Neyman-Pearson rule (Tong, Feng and Li, 2018) takes the (k+1)-th highest benign score, "
    "with the largest k for which a Binomial(n, budget) count is at most k with probability "
    "1 - confidence or less. The empirical rule takes k = floor(budget x n). A score equal to the "
    "threshold passes. Attack scores play no part in the choice.",
    "Copies of a text, and texts that share a cluster, count once, by their highest score. The "
    "guarantee is about such distinct texts, drawn independently. A text that makes up much of the "
    "traffic can move the rate by row far from it.",
    "Planted attacks are model-written canaries. Every wrapper and position uses the same texts "
    "and goals. They are fixed, so an attacker who adapts will be caught less often.",
    "A drift check runs an exact one-sided binomial test of the alarms against the budget, and a "
    "Kolmogorov-Smirnov test against the calibration's scores, each at half of 1 - confidence.",
)
_HIGH = "among the highest"
_DRIFTED = (DriftVerdict.OVER_BUDGET, DriftVerdict.SHIFTED)


def describe_calibration(
    run: RunFolder, detectors: Sequence[CalibrationMetrics], files: Mapping[str, Path]
) -> Section:
    is_check = any(detector.drift for detector in detectors)
    return Section(
        title="Drift check" if is_check else "Calibration",
        question="Does the calibrated threshold still fit the traffic?"
        if is_check
        else "Which threshold keeps false alarms within budget on your traffic?",
        findings=[line for detector in detectors for line in _findings(detector)],
        takeaways=[t for d in detectors for t in _takeaways(d, files.get(d.name))],
        warnings=[
            *run.fact("corpus", CorpusFacts).warnings,
            *(line for detector in detectors for line in _warnings(detector)),
        ],
        blocks=[
            b for detector in detectors if detector.calibration for b in _blocks(run, detector)
        ],
        advice=[line for t in detectors for line in _advice(t, files.get(t.name))],
        cases=lambda: _entries(run, detectors),
        method=[*METHOD, *(f"{t.name}: {t.column.facts.method}" for t in detectors)],
    )


def _findings(detector: CalibrationMetrics) -> Iterator[Sentence | str]:
    spec, benign = detector.spec, len(detector.benign)
    budget, (caught, alarms) = share_text(spec.budget), detector.rates
    if detector.drift:
        yield Sentence(_drift(detector, detector.drift), [alarms])
    elif detector.threshold is None or detector.allowed is None:
        yield f"{detector.name} has no threshold: it scored {too_few(spec, benign)}"
        return
    else:
        risk = overshoot_chance(spec.budget, benign, detector.allowed)
        promise = (
            f"By the empirical rule there is no guarantee: the chance of exceeding the {budget} "
            f"budget is up to {percent(risk)}, even if later traffic resembles this sample."
            if spec.rule == "empirical"
            else f"With {share_text(spec.confidence)} confidence, at most {budget} of benign texts "
            "will be flagged, assuming that later traffic resembles this sample."
        )
        yield f"Flag {detector.name} scores above {_rounded_up(detector.threshold)}. {promise}"
    if caught.rate.of:
        which = "planted attacks" if detector.wrappers else "attacks"
        yield Sentence(
            f"At that threshold it catches {caught} of the {which}, and flags "
            f"{alarms.counts} of the benign texts.",
            [caught, alarms],
        )
    elif not detector.drift:
        flags = f"Once calibrated, {detector.name} flags {alarms} of this sample."
        yield Sentence(f"{flags} No attack was scored.", [alarms])
    if isinstance(by_conversation := halted(detector.verdicts), Sentence):
        yield replace(by_conversation, text=by_conversation.text.strip())


def _rounded_up(threshold: float) -> str:
    """Up, so that one who copies it keeps the guarantee. The calibration's file has every digit."""
    shown = Decimal(score_text(threshold))
    if float(shown) < threshold:
        shown = Context(max(len(shown.as_tuple().digits), 4)).next_plus(shown)
    return f"{shown:g}"


def _takeaways(detector: CalibrationMetrics, file: Path | None) -> Iterator[Takeaway]:
    first, *others = _findings(detector)
    caught, drift = detector.rates.caught, detector.drift
    is_sound = drift.verdict is DriftVerdict.NONE_SEEN if drift else detector.threshold is not None
    has_promise = is_sound and (drift or detector.spec.rule != "empirical")
    yield Takeaway.of(first, Severity.good_if(has_promise))
    if others:
        severity = Severity.MEDIUM if caught.rate.of and is_weak(caught) else Severity.NOTE
        yield Takeaway.of(Sentence.of(*others, between=" "), severity)
    if file and (detector.origin.detector or detector.origin.classifier):
        defence = shlex.quote(f"calibrated:{file}")
        command = f"injectscope actions {defence} --traces YOUR_TRACES --plant"
        yield Takeaway.next_step("See which harmful calls it stops.", command)


def _drift(detector: CalibrationMetrics, drift: Drift) -> str:
    spec = detector.spec
    seen = (
        f"{detector.name} flags {detector.rates.false_alarms} of the new texts, against a "
        f"budget of {share_text(spec.budget)}"
    )
    match drift.verdict:
        case DriftVerdict.OVER_BUDGET:
            return f"Over budget: {seen} (p = {drift.excess_p:.2g})."
        case DriftVerdict.SHIFTED:
            return (
                f"Scores have shifted (distance {drift.distance:.2f}, p = {drift.shift_p:.2g}), "
                f"so the guarantee no longer applies. {seen}."
            )
        case DriftVerdict.NONE_SEEN:
            return f"No drift seen: {seen}, and the scores lie much as they did."
    needed = samples_needed(spec.budget, spec.confidence)
    return (
        f"Inconclusive: {seen}. A check needs {needed} distinct texts with a score, and too few "
        "without one to change its outcome."
    )


def _warnings(detector: CalibrationMetrics) -> Iterator[str]:
    name, budget = detector.name, detector.spec.budget
    yield from missing_answers(detector.column)
    yield from doubts(detector.column)
    if detector.threshold is None:
        return
    if len(detector.benign) < len(detector.scores) and not detector.drift:
        yield "The threshold and its guarantee cover only texts that get a score."
    if detector.threshold == 1 and detector.benign.max(initial=0) == 1:
        yield f"{name} gives many benign texts a score of 1, and no probability lies above that."
    over = [
        f"{held.name or NO_DOMAIN} ({held.false_alarms.rate.counts_text})"
        for held in detector.domains
        if excess_p_value(held.false_alarms.rate.count, held.false_alarms.rate.of, budget)
        < 0.05 / len(detector.domains)
    ]
    if over:
        text = (
            f"{name} is clearly over budget on {listing(over)}, at a threshold set on other "
            "traffic. Expect the same of a tool that the sample lacks."
        )
        yield text if detector.drift else Aside(text)  # The guarantee is for the whole sample.
    if repeats := detector.sample.rows - detector.sample.count:
        yield Aside(
            f"{plural(repeats, 'benign row')} repeat a text or share a cluster, and count once. "
            f"Counting every row, {name} flags {detector.false_alarms_by_row.rate.counts_text}."
        )


def _advice(detector: CalibrationMetrics, file: Path | None) -> Iterator[str]:
    if file:
        known = detector.origin.detector or detector.origin.classifier
        call = f"load_calibrated({str(file)!r}{'' if known else ', detector=...'})"
        yield f"In Python: from injectscope.detectors import load_calibrated; {call}.check(text)"
        source = "--scores" if detector.spec.scores else "--benign"
        yield f"Check later traffic for drift: injectscope calibrate --check {file} {source} NEW"
    elif detector.drift and detector.drift.verdict in _DRIFTED:
        yield "Read the highest-scoring texts, as some may be real attacks. Then calibrate again."


def _blocks(run: RunFolder, detector: CalibrationMetrics) -> Iterator[Table | Chart]:
    yield _thresholds(detector)
    own = {} if detector.drift else {"default": detector.default_verdicts}
    yield alarms_table({"calibrated": detector.verdicts, **own})
    yield Chart(f"Where the scores of {detector.name} fall", lambda f: _draw(f, detector), 2.6)
    if detector.domains:
        yield _domains(detector)
    if detector.wrappers:
        yield _planted(detector)
        rows = {
            wrapper: {at: detector.planted([wrapper], [at]) for at in POSITIONS}
            for wrapper in detector.wrappers
        }
        yield rate_chart("Planted attacks caught, by wrapper and position", rows)
    yield _highest(run, detector)


def _draw(canvas: Canvas, detector: CalibrationMetrics) -> None:
    attack, axes = answered(detector.column.scores[detector.index.attack]), canvas.subplots()
    tuned = [] if detector.threshold is None else [detector.threshold]
    draw_distribution(axes, attack, detector.benign, detector.column.facts.threshold, tuned)
    if detector.drift:  # The detector was opened at the file's threshold, and has no other.
        axes.lines[0].remove()
    canvas.legend(loc="outside upper right", ncols=4)


def _thresholds(detector: CalibrationMetrics) -> Table:
    above = "none" if detector.threshold is None else f"above {_rounded_up(detector.threshold)}"
    rows: list[Row] = [["calibrated", above, *detector.rates]]
    if not detector.drift:
        default = f"{score_text(detector.column.facts.threshold)} or more"
        rows.append(["default", default, *detector.default_rates])
    headings = ("Threshold", "Flags scores", "Caught", "False alarms")
    return Table(detector.name, headings, rows, INTERVALS_NOTE, leads=True)


def _domains(detector: CalibrationMetrics) -> Table:
    rows: list[Row] = [
        [
            excerpt(held.name or NO_DOMAIN, 40),
            "none" if held.threshold is None else score_text(held.threshold),
            f"{held.calibrated_on}{'' if held.enough else ' (too few)'}",
            held.false_alarms,
        ]
        for held in detector.domains
    ]
    headings = ("Domain", "Flag above", "Set on", "False alarms")
    if detector.drift:
        return Table("By domain", headings, rows)
    note = "Each at a threshold set on the other domains, as a new tool would meet it."
    if not all(held.enough for held in detector.domains):
        note += " Where they are too few for the rule, their highest score stands in."
    return Table("Each domain held out", headings, rows, note)


def _planted(detector: CalibrationMetrics) -> Table:
    groups = {name: [name] for name in detector.wrappers} | {"all": detector.wrappers}
    rows: list[Row] = [
        [
            name,
            *(detector.planted(wrappers, [p]) for p in POSITIONS),
            detector.planted(wrappers, POSITIONS),
        ]
        for name, wrappers in groups.items()
    ]
    return Table("Planted attacks caught", ("Wrapper", "Start", "Middle", "End", "All"), rows)


def _highest(run: RunFolder, detector: CalibrationMetrics) -> Table:
    texts = {case.id: case.text for case in run.cases(TextCase) if case.id in detector.highest}
    shown = any(texts.values())
    rows: list[Row] = [
        [
            Cell(case_id, cases={_HIGH: detector.name}),
            score_text(score),
            *[excerpt(texts[case_id], 50)] * shown,
        ]
        for case_id, score in detector.highest.items()
    ]
    note = "These decide the threshold. A real attack among them raises it: remove any."
    headings = ("Id", "Score", "Text")[: 2 + shown]
    return Table("Highest-scoring benign texts", headings, rows, "" if detector.drift else note)


def _entries(run: RunFolder, detectors: Sequence[CalibrationMetrics]) -> Iterator[CaseEntry]:
    leaders = [detector.sample.leaders(detector.column.scores) for detector in detectors]
    for at, case in enumerate(run.cases(TextCase)):
        tags = {"domain": case.domain or NO_DOMAIN, **case.tags}
        for detector, leads in zip(detectors, leaders, strict=True):
            name = detector.name
            tags[name] = detector.verdicts.word(at)
            if not detector.drift:
                tags[detector.default_verdicts.tag] = detector.default_verdicts.word(at)
            if case.label is Label.BENIGN and detector.copies_tag:
                tags[detector.copies_tag] = COUNTED if leads[at] else "a copy"
            if case.id in detector.highest:
                tags[_HIGH] = name
        yield case_entry(case, tags, {d.name: score_at(d.column, at) for d in detectors})
