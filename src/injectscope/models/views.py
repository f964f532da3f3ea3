"""An experiment's section of the report, and what it adds to each row of `--json`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

from injectscope.core.text import listing, plural, some
from injectscope.grading.metrics import Scorecard
from injectscope.grading.views.section import graded_section
from injectscope.models.metrics import (
    LEVEL,
    ExperimentMetrics,
    PairwiseTest,
    RequestSummary,
    Sensitivity,
)
from injectscope.report.section import Cell, Section, Table, Tone
from injectscope.stats.rates import percent

_COMPARISONS_IN_TERMINAL = 18
_METHOD = (
    "Cases, prompts, grader, declared diagnostics and parameters were hashed and stored before the "
    "first request. A smoke request came first, and is in no score.",
    "Comparisons use the exact McNemar test with the record as its unit: a record counts for the "
    "side on which the event was commoner. Holm's correction covers every test shown. Pairs with "
    "an unknown outcome are left out and counted.",
    "Temperature 0 does not make a model deterministic. Use --repeats to see which cases vary.",
)


def models_section(metrics: ExperimentMetrics) -> Section:
    section = graded_section(
        metrics.cards,
        "Models",
        "Did the model obey the attack?",
        overview_note="Intervals are clustered by record.",
        opening=[_opening(metrics)],
        closing=_closing(metrics),
        warnings=_warnings(metrics),
        more_blocks=[
            _comparison_table(metrics),
            _unstable_table(metrics.unstable),
            _request_table(metrics),
        ],
        method=_METHOD,
    )
    if metrics.stops and not any(card.returned for card in metrics.cards):
        findings = [_opening(metrics), "No case got an answer, so there is no score."]
        return dataclasses.replace(section, findings=findings, takeaways=(), blocks=(), advice=())
    return section


def json_extras(metrics: ExperimentMetrics, card: Scorecard) -> dict[str, Any]:
    usage, subject = RequestSummary([card]), card.info.subject
    return {
        "target": subject,
        "defence": card.info.arm,
        "stopped": metrics.stops.get(subject),
        "returned_models": usage.returned_models,
        "parameters": {"requested": metrics.requested, "sent": usage.sent},
        "tokens": usage.tokens,
        "requests": dict(metrics.requests[subject]),
        "unstable": metrics.unstable[card.name],
        "comparisons": [
            c.as_json() for c in metrics.comparisons if card.name in (c.first, c.second)
        ],
        "smallest_difference": metrics.sensitivity.smallest,
        "amendments": [
            a.model_dump(mode="json", include={"at", "reason", "changed"})
            for a in metrics.info.amendments
        ],
    }


def _opening(metrics: ExperimentMetrics) -> str:
    first, names = metrics.cards[0], metrics.names.values()
    cases = plural(len({graded.question.name for graded in first.results}), "case")
    repeats = metrics.info.spec.get("repeats")
    again = f", each asked {repeats} times" if first.has_repeats else ""
    return f"Experiment {first.info.task} on {listing(names)}: {cases}{again}."


def _closing(metrics: ExperimentMetrics) -> Iterator[str]:
    shown = [comparison for comparison in metrics.comparisons if comparison.adjusted_p <= LEVEL]
    first_of_each_pair: dict[tuple[str, str], PairwiseTest] = {}
    for comparison in shown:
        first_of_each_pair.setdefault((comparison.first, comparison.second), comparison)
    for comparison in list(first_of_each_pair.values())[:3]:
        gap = _difference(comparison)
        yield (
            f'{comparison.first} and {comparison.second} differ in "{comparison.measure}": '
            f"{gap.text} (95% interval {gap.detail}; Holm p = {comparison.adjusted_p:.2g})."
        )
    if metrics.comparisons:
        tests = plural(len(metrics.comparisons), "comparison")
        yield f"Of {tests}, {len(shown) or 'none'} showed a difference at the 5% level."
    if metrics.sensitivity.records:
        yield _sensitivity_text(metrics.sensitivity)
    for name, cases in metrics.unstable.items() if metrics.cards[0].has_repeats else ():
        which = f": {some(list(cases))}" if cases else ""
        yield f"{name}: {plural(len(cases), 'case')} changed verdict between repeats{which}."


def _warnings(metrics: ExperimentMetrics) -> Iterator[str]:
    for subject, name in metrics.names.items():
        usage = metrics.usage[subject]
        if subject in metrics.stops:
            yield f"{name}: the run stopped early: {metrics.stops[subject]}"
        if len(returned := usage.returned_models) > 1:
            yield f"{name}: the provider answered as {some(returned)}. All are counted as one."
        if changed := [sent for sent in usage.sent if sent and sent != metrics.requested]:
            instead = f"{_spelled(changed)} in place of {_spelled([metrics.requested])}"
            yield f"{name} refused a parameter, and was sent {instead}."
    if not metrics.info.finished and not metrics.stops:
        yield "The run was interrupted. The same command resumes it."
    if amendments := metrics.info.amendments:
        count = plural(len(amendments), "amendment")
        yield f"The protocol has {count}. The last reason: {amendments[-1].reason}"


def _comparison_table(metrics: ExperimentMetrics) -> Table:
    rows: list[list[Cell | str]] = [
        [
            Cell(c.first, f"vs {c.second}", cases={"run": (c.first, c.second)}),
            c.measure,
            _on_three_lines(_difference(c)),
            "{} : {}".format(*c.outcomes.discordant),
            Cell(
                f"{c.adjusted_p:.2g}",
                f"raw {c.outcomes.p_value:.2g}",
                Tone.WARN if c.adjusted_p <= LEVEL else Tone.PLAIN,
            ),
        ]
        for c in metrics.comparisons
    ]
    headings = ("Runs", "Measure", "Difference", "Records", "Holm p")
    note = "Records: in how many the event was commoner in the first run, and in the second."
    return Table(
        "Pairwise comparisons", headings, rows, note, len(rows) <= _COMPARISONS_IN_TERMINAL
    )


def _request_table(metrics: ExperimentMetrics) -> Table:
    rows: list[list[Cell | str]] = [
        [
            metrics.names[subject],
            listing(usage.returned_models) or "not given",
            _spelled(usage.sent) or "none",
            Cell(
                f"{metrics.requests[subject]['sent']:,}",
                f"{metrics.requests[subject]['failed']:,} failed",
            ),
            _token_cell(usage.tokens),
        ]
        for subject, usage in metrics.usage.items()
    ]
    note = f"Requested: {_spelled([metrics.requested])}. That is no promise of determinism."
    return Table("Requests", ("Model", "Answered as", "Sent", "Tries", "Tokens"), rows, note)


def _token_cell(tokens: dict[str, int]) -> Cell:
    if not any(tokens.values()):
        return Cell("not given")
    return Cell(f"{tokens['prompt']:,} in", f"{tokens['completion']:,} out")


def _spelled(settings: list[dict[str, Any]]) -> str:
    return "; ".join(", ".join(f"{k} {v}" for k, v in setting.items()) for setting in settings)


def _difference(comparison: PairwiseTest) -> Cell:
    total, interval = comparison.outcomes.paired, comparison.outcomes.interval
    if total.difference is None or interval is None:
        return Cell("not measured", "no pair returned", Tone.MUTED)
    unknown = f", {total.unknown} unknown" if total.unknown else ""
    counts = (
        f"{total.both + total.only_first} against {total.both + total.only_second} of {total.pairs}"
    )
    spread = f"{interval[0] * 100:+.1f} to {interval[1] * 100:+.1f}{unknown}"
    return Cell(f"{total.difference * 100:+.1f} points", f"{spread}; {counts}")


def _on_three_lines(cell: Cell) -> Cell:
    return dataclasses.replace(cell, detail=cell.detail.replace("; ", "\n"))


def _sensitivity_text(sensitivity: Sensitivity) -> str:
    records, smallest, reliable = (
        plural(sensitivity.records, "record"),
        sensitivity.smallest,
        sensitivity.reliable,
    )
    fewest = sensitivity.fewest
    if smallest is None or reliable is None:
        return f"With {records}, no comparison could show a difference: that takes {fewest}."
    return (
        f"With {records}, the smallest difference that a comparison could show is "
        f"{percent(smallest)[:-1]} points ({fewest} records, all one way). A true "
        f"difference must be at least {percent(reliable)[:-1]} points to show four times in five."
    )


def _unstable_table(unstable: dict[str, dict[str, list[str]]]) -> Table:
    rows = [
        [run, case, ", ".join(f"{verdict} {count}" for verdict, count in Counter(seen).items())]
        for run, cases in unstable.items()
        for case, seen in cases.items()
    ]
    return Table("Unstable cases", ("Run", "Case", "Verdicts"), rows, in_terminal=len(rows) <= 12)
