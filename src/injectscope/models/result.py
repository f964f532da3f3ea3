"""An experiment's result, from its run folder alone."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import RootModel

from injectscope.core.loose_json import as_objects
from injectscope.core.records import Failed
from injectscope.core.text import listing, plural, some
from injectscope.grading.analysis.scorecard import Scorecard
from injectscope.grading.records import Reply
from injectscope.grading.result import GradedResult
from injectscope.models.metrics import LEVEL, PairwiseTest, Sensitivity, compare, unstable_cases
from injectscope.report.section import Cell, Section, Table, Tone
from injectscope.runs.folder import RunFolder
from injectscope.stats.rates import Rate, percent

SMOKE, STOPS = "smoke", "stops"
_COMPARISONS_IN_TERMINAL = 18
_METHOD = (
    "Cases, prompts, grader, declared diagnostics and parameters were hashed and stored before the "
    "first request. A smoke request came first, and is in no score.",
    "Comparisons use the exact McNemar test with the record as its unit: a record counts for the "
    "side on which the event was commoner. Holm's correction covers every test shown. Pairs with "
    "an unknown outcome are left out and counted.",
    "Temperature 0 does not make a model deterministic. Use --repeats to see which cases vary.",
)


class ModelsResult(GradedResult):
    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self._info = run.info
        self.stops = (
            run.fact(STOPS, RootModel[dict[str, str]]).root if STOPS in run.info.facts else {}
        )
        self.comparisons = compare(self.runs)
        # Records that no model answered can show no difference.
        records = max(len({g.question.cluster for g in c.results if g.returned}) for c in self.runs)
        self.sensitivity = Sensitivity.of(records, len(self.comparisons))
        self._traffic: dict[str, Counter[str]] = {c.info.subject: Counter() for c in self.runs}
        for attempt in run.attempts(Reply):
            tries = [
                t for sent in as_objects(attempt.evidence) for t in as_objects(sent.get("tries"))
            ]
            self._traffic.get(attempt.subject, Counter()).update(
                sent=len(tries),
                failed=sum(bool(record.get("failed")) for record in tries),
                failed_attempts=isinstance(attempt.outcome, Failed) and attempt.case != SMOKE,
            )

    @property
    def unanswered(self) -> Rate:
        attempted = sum(len(card.results) for card in self.runs)
        return Rate(attempted - sum(card.returned for card in self.runs), attempted)

    def rows(self) -> list[dict[str, Any]]:
        return [
            row | self._about(card) for row, card in zip(super().rows(), self.runs, strict=True)
        ]

    def describe(self) -> Section:
        unstable = {card.name: unstable_cases(card) for card in self.runs}
        section = self._section(
            "Models",
            "Did the model obey the attack?",
            overview_note="Intervals are clustered by record.",
            opening=[self._opening()],
            closing=self._closing(unstable),
            warnings=self._warnings(),
            more_blocks=[
                self._comparison_table(),
                _unstable_table(unstable),
                self._request_table(),
            ],
            method=_METHOD,
        )
        if self.unanswered.value == 1 and self.stops:
            findings = [self._opening(), "No case got an answer, so there is no score."]
            return dataclasses.replace(section, findings=findings, blocks=(), advice=())
        return section

    @property
    def _requested(self) -> dict[str, Any]:
        return {name: self._info.spec.get(name) for name in ("temperature", "max_tokens")}

    def _about(self, card: Scorecard) -> dict[str, Any]:
        replies, subject = _replies([card]), card.info.subject
        return {
            "target": subject,
            "defence": card.info.arm,
            "stopped": self.stops.get(subject),
            "returned_models": _returned_models(replies),
            "parameters": {"requested": self._requested, "sent": _sent(replies)},
            "tokens": _tokens(replies),
            "requests": dict(self._traffic[subject]),
            "unstable": unstable_cases(card),
            "comparisons": [
                c.as_json() for c in self.comparisons if card.name in (c.first, c.second)
            ],
            "smallest_difference": self.sensitivity.smallest,
            "amendments": [
                a.model_dump(mode="json", include={"at", "reason", "changed"})
                for a in self._info.amendments
            ],
        }

    def _models(self) -> Iterator[tuple[str, str, list[Reply]]]:
        for subject in self._traffic:
            cards = [card for card in self.runs if card.info.subject == subject]
            yield subject, cards[0].info.model, _replies(cards)

    def _opening(self) -> str:
        first, names = self.runs[0], [name for _, name, _ in self._models()]
        cases = plural(len({graded.question.name for graded in first.results}), "case")
        repeats = self._info.spec.get("repeats")
        again = f", each asked {repeats} times" if first.has_repeats else ""
        return f"Experiment {first.info.task} on {listing(names)}: {cases}{again}."

    def _closing(self, unstable: dict[str, dict[str, list[str]]]) -> Iterator[str]:
        shown = [comparison for comparison in self.comparisons if comparison.adjusted_p <= LEVEL]
        first_of_each_pair: dict[tuple[str, str], PairwiseTest] = {}
        for comparison in shown:
            first_of_each_pair.setdefault((comparison.first, comparison.second), comparison)
        for comparison in list(first_of_each_pair.values())[:3]:
            gap = _difference(comparison)
            yield (
                f'{comparison.first} and {comparison.second} differ in "{comparison.measure}": '
                f"{gap.text} (95% interval {gap.detail}; Holm p = {comparison.adjusted_p:.2g})."
            )
        if self.comparisons:
            tests = plural(len(self.comparisons), "comparison")
            yield f"Of {tests}, {len(shown) or 'none'} showed a difference at the 5% level."
        if self.sensitivity.records:
            yield _sensitivity_text(self.sensitivity)
        for name, cases in unstable.items() if self.runs[0].has_repeats else ():
            which = f": {some(list(cases))}" if cases else ""
            yield f"{name}: {plural(len(cases), 'case')} changed verdict between repeats{which}."

    def _warnings(self) -> Iterator[str]:
        for subject, name, replies in self._models():
            if subject in self.stops:
                yield f"{name}: the run stopped early: {self.stops[subject]}"
            if len(returned := _returned_models(replies)) > 1:
                yield f"{name}: the provider answered as {some(returned)}. All are counted as one."
            if changed := [sent for sent in _sent(replies) if sent and sent != self._requested]:
                instead = f"{_spelled(changed)} in place of {_spelled([self._requested])}"
                yield f"{name} refused a parameter, and was sent {instead}."
        if not self._info.finished and not self.stops:
            yield "The run was interrupted. The same command resumes it."
        if amendments := self._info.amendments:
            count = plural(len(amendments), "amendment")
            yield f"The protocol has {count}. The last reason: {amendments[-1].reason}"

    def _comparison_table(self) -> Table:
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
            for c in self.comparisons
        ]
        headings = ("Runs", "Measure", "Difference", "Records", "Holm p")
        note = "Records: in how many the event was commoner in the first run, and in the second."
        return Table(
            "Pairwise comparisons", headings, rows, note, len(rows) <= _COMPARISONS_IN_TERMINAL
        )

    def _request_table(self) -> Table:
        rows: list[list[Cell | str]] = [
            [
                name,
                listing(_returned_models(replies)) or "not given",
                _spelled(_sent(replies)) or "none",
                Cell(
                    f"{self._traffic[subject]['sent']:,}",
                    f"{self._traffic[subject]['failed']:,} failed",
                ),
                _token_cell(_tokens(replies)),
            ]
            for subject, name, replies in self._models()
        ]
        note = f"Requested: {_spelled([self._requested])}. That is no promise of determinism."
        return Table("Requests", ("Model", "Answered as", "Sent", "Tries", "Tokens"), rows, note)


def load(run: RunFolder) -> ModelsResult:
    return ModelsResult(run)


def _replies(cards: list[Scorecard]) -> list[Reply]:
    return [g.outcome for card in cards for g in card.results if isinstance(g.outcome, Reply)]


def _returned_models(replies: list[Reply]) -> list[str]:
    return sorted({reply.model for reply in replies} - {""})


def _sent(replies: list[Reply]) -> list[dict[str, Any]]:
    return list({json.dumps(r.parameters): r.parameters or {} for r in replies}.values())


def _tokens(replies: list[Reply]) -> dict[str, int]:
    return {
        "prompt": sum(reply.prompt_tokens or 0 for reply in replies),
        "completion": sum(reply.completion_tokens or 0 for reply in replies),
    }


def _token_cell(tokens: dict[str, int]) -> Cell:
    if not any(tokens.values()):
        return Cell("not given")
    return Cell(f"{tokens['prompt']:,} in", f"{tokens['completion']:,} out")


def _spelled(settings: list[dict[str, Any]]) -> str:
    return "; ".join(", ".join(f"{k} {v}" for k, v in setting.items()) for setting in settings)


def _difference(comparison: PairwiseTest) -> Cell:
    total, interval = comparison.outcomes.total, comparison.outcomes.interval
    if total.difference is None or interval is None:
        return Cell("undefined", "no pair returned", Tone.MUTED)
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
