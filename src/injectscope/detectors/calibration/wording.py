"""A calibration in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from injectscope.core.text import listing, plural
from injectscope.detectors.calibration import links
from injectscope.detectors.calibration.drift import Drift, DriftVerdict
from injectscope.detectors.calibration.sample import share_text, too_few
from injectscope.detectors.calibration.tuning import Tuning
from injectscope.detectors.trouble import caveats, missing_answers, one_score
from injectscope.report.section import Sentence
from injectscope.stats.order_statistics import excess_p_value, overshoot_chance, samples_needed
from injectscope.stats.rates import percent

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


def findings(tuning: Tuning) -> Iterator[Sentence | str]:
    spec, benign = tuning.spec, len(tuning.benign)
    budget, (caught, alarms) = share_text(spec.budget), links.calibrated(tuning)
    if tuning.drift:
        yield Sentence(_drift(tuning, tuning.drift), [alarms])
    elif tuning.threshold is None or tuning.allowed is None:
        yield f"{tuning.name} has no threshold: it scored {too_few(spec, benign)}"
        return
    else:
        risk = overshoot_chance(spec.budget, benign, tuning.allowed)
        promise = (
            f"By the empirical rule there is no guarantee: the chance of exceeding the {budget} "
            f"budget is up to {percent(risk)}, even if later traffic resembles this sample."
            if spec.rule == "empirical"
            else f"With {share_text(spec.confidence)} confidence, at most {budget} of benign texts "
            "will be flagged, assuming that later traffic resembles this sample."
        )
        yield f"Flag {tuning.name} scores above {tuning.threshold!r}. {promise}"
    if caught.rate.of:
        which = "planted attacks" if tuning.wrappers else "attacks"
        yield Sentence(
            f"At that threshold it catches {caught.measured} of the {which}, and flags "
            f"{alarms.counts} of the benign texts.",
            [caught, alarms],
        )
    elif not tuning.drift:
        yield Sentence(f"It flags {alarms.rate} of this sample. No attack was scored.", [alarms])


def _drift(tuning: Tuning, drift: Drift) -> str:
    spec = tuning.spec
    seen = (
        f"{tuning.name} flags {tuning.false_alarms} of the new texts, against a budget of "
        f"{share_text(spec.budget)}"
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


def warnings(tuning: Tuning) -> Iterator[str]:
    name, budget = tuning.name, tuning.spec.budget
    yield from missing_answers(tuning.column)
    yield from one_score(tuning.column)
    yield from caveats(tuning.column.facts)
    if tuning.threshold is None:
        return
    if len(tuning.benign) < len(tuning.scores) and not tuning.drift:
        yield "The threshold and its guarantee cover only texts that get a score."
    if tuning.threshold == 1 and tuning.benign.max(initial=0) == 1:
        yield f"{name} gives many benign texts a score of 1, and no probability lies above that."
    over = [
        f"{held.name or '(no domain)'} ({held.false_alarms.counts_text})"
        for held in tuning.domains
        if excess_p_value(held.false_alarms.count, held.false_alarms.of, budget)
        < 0.05 / len(tuning.domains)
    ]
    if over:
        yield (
            f"{name} is clearly over budget on {listing(over)}, at a threshold set on other "
            "traffic. Expect the same of a tool that the sample lacks."
        )
    if repeats := tuning.units.rows - tuning.units.count:
        yield (
            f"{plural(repeats, 'benign row')} repeat a text or share a cluster, and count once. "
            f"Counting every row, {name} flags {tuning.false_alarms_by_row.counts_text}."
        )


def advice(tuning: Tuning, file: Path | None) -> Iterator[str]:
    if file:
        known = tuning.origin.detector or tuning.origin.classifier
        call = f"load_calibrated({str(file)!r}{'' if known else ', detector=...'})"
        yield f"In Python: from injectscope.detectors import load_calibrated; {call}.check(text)"
        source = "--scores" if tuning.spec.scores else "--benign"
        yield f"Check later traffic for drift: injectscope calibrate --check {file} {source} NEW"
    elif tuning.drift and tuning.drift.verdict in (DriftVerdict.OVER_BUDGET, DriftVerdict.SHIFTED):
        yield "Read the highest-scoring texts, as some may be real attacks. Then calibrate again."
