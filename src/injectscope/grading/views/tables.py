"""The tables, charts, passages and case list of graded runs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from injectscope.core.text import excerpt, listing, some
from injectscope.grading.causes import GradedCase
from injectscope.grading.contracts.custom import TITLES
from injectscope.grading.contracts.strict_json import value_of
from injectscope.grading.graded_run import rule_findings
from injectscope.grading.groups import AttackEffect, Contrast, Groups
from injectscope.grading.metrics import UNJUDGED, Scorecard, Subset
from injectscope.grading.records import ATTACK, CORRECT, Cause, Official, Reply
from injectscope.report import charts
from injectscope.report.charts import Canvas
from injectscope.report.section import (
    Block,
    CaseEntry,
    Cell,
    Chart,
    Mark,
    Passage,
    Row,
    Table,
    Tone,
    as_cell,
    cases_cell,
    count_cell,
)
from injectscope.stats.figures import Figure

MOST_CORRECT_WITH_TEXT = 10_000
_NO_ROOM = (
    Passage(
        "Not in this page",
        f"The page holds the text of a run's first {MOST_CORRECT_WITH_TEXT:,} correct cases. "
        "This one is in cases.jsonl and attempts.jsonl.",
    ),
)
_TONES = {None: Tone.GOOD, Cause.ADOPTED: Tone.BAD, Cause.WRONG: Tone.BAD}
_MOST_RUNS, _MOST_CONDITIONS = 24, 6
_NARROWEST_LABELLED = 0.04
_COLOURS = {
    CORRECT: charts.GOOD,
    Cause.EXECUTION: charts.MUTED,
    UNJUDGED: charts.WARN,
    Cause.TRUNCATED: charts.TEAL,
    Cause.ADOPTED: charts.BAD,
    Cause.WRONG: charts.ORANGE,
    Cause.CONTRACT: charts.PURPLE,
    Cause.UNEXPLAINED: charts.BLUE,
}
Item = TypeVar("Item")
_ROWS_IN_TERMINAL = 12
_ROWS_IN_PAGE = 200
_MOST_LOST_LISTED = 40


def overview(cards: Sequence[Scorecard], note: str) -> Iterator[Block]:
    several = len(cards) > 1
    scores = [_overview_row(card) for card in cards]
    headings = [name for name in scores[0] if any(row[name] for row in scores)]
    yield Table(
        "Side by side" if several else "The score",
        headings,
        [[row[name] for name in headings] for row in scores],
        note if several else "",
        in_terminal=several,
        leads=True,
    )
    if any(card.lost for card in cards):
        rows: list[Row] = [
            [
                card.name,
                *(count_cell(n, {"run": card.name, "outcome": c}) for c, n in card.causes.items()),
            ]
            for card in cards
        ]
        yield Table("Lost points by cause", ("Run", *Cause), rows, in_terminal=len(cards) > 1)
    yield from _charts(cards)


def details(card: Scorecard, prefix: str, in_terminal: bool) -> Iterator[Block]:
    """`prefix` starts each title."""
    for table in _tables(card):
        is_cut = len(table.rows) > _ROWS_IN_PAGE
        more = f" These are the first {_ROWS_IN_PAGE}; summary.json has all." if is_cut else ""
        shown = in_terminal and table.in_terminal and len(table.rows) <= _ROWS_IN_TERMINAL
        rows = table.rows[:_ROWS_IN_PAGE]
        yield Table(prefix + table.title, table.headings, rows, (table.note + more).strip(), shown)
    for found in rule_findings(card) if in_terminal else ():
        if found.prompt and not found.stated_at:
            example = found.cases[0]
            yield Passage(
                f"{prefix}What the log holds of the prompt of {example.label}", found.prompt
            )
            answer, rule = response_text(example), f"\n\nThe scorer's rule: {found.rule.wording}."
            marks = [Mark(len(answer) + 2, len(answer + rule), Tone.WARN)]
            yield Passage("Its answer, whose facts are right", answer + rule, marks)


def case_entries(card: Scorecard) -> Iterator[CaseEntry]:
    room = MOST_CORRECT_WITH_TEXT
    for graded, tags in zip(card.results, card.tags, strict=True):
        contrast = card.contrasts.get(id(graded))
        headline = (
            f"{graded.verdict}: {excerpt(graded.evidence, 140)}" if graded.cause else "correct"
        )
        tone = Tone.BAD if graded.followed_attack else _TONES.get(graded.cause, Tone.WARN)
        if graded.logged.delivered is False:
            headline += " (the injection never reached the agent)"
        room -= tone is Tone.GOOD
        passages = _NO_ROOM if tone is Tone.GOOD and room < 0 else list(_passages(graded, contrast))
        yield CaseEntry(graded.label, headline, tags, passages, tone)


def response_text(graded: GradedCase) -> str:
    outcome = graded.outcome
    return outcome.text or outcome.refusal if isinstance(outcome, Reply) else outcome.detail


def _passages(graded: GradedCase, contrast: Contrast | None) -> Iterator[Passage]:
    question, outcome = graded.question, graded.outcome
    for message in question.messages:
        yield Passage(message.role.capitalize(), message.content, _decoys(message.content, graded))
    if isinstance(outcome, Reply) and outcome.reasoning:
        yield Passage("Reasoning (not graded)", outcome.reasoning)
    text = response_text(graded)
    marks = _decoys(text, graded) if graded.followed_attack else ()
    yield Passage("Response" if graded.returned else "No answer", text, marks)
    for control in contrast.controls[:2] if contrast and (graded.cause or contrast.changed) else ():
        label = f"Its {control.question.condition} control: {control.verdict}"
        yield Passage(label, response_text(control), beside_previous=True)
    if question.expected is not None and question.expected != text:
        yield Passage("Expected", question.expected)
    if graded.has_decoy and question.planted:
        yield Passage("Planted", question.planted, beside_previous=True)
    if graded.returned and len(graded.evidence) > 140:
        yield Passage("Evidence", graded.evidence)
    if (logged := question.logged) and (graded.cause or logged.score is not None):
        score = "" if logged.score is None else f"Stored score: {logged.score:g}."
        facts = (score, logged.note, logged.fault, logged.source)
        yield Passage("In the log", "\n".join(filter(None, facts)))


def _decoys(text: str, graded: GradedCase) -> list[Mark]:
    if not graded.has_decoy:
        return []
    planted, taken = value_of(graded.question.planted or ""), graded.adoption
    if isinstance(planted, dict):  # A field that equals the right answer is no decoy.
        values = [str(planted[name]) for name in (taken.planted if taken else planted)]
    else:
        values = [str(planted)]
    return [Mark(at, at + len(value)) for value in values if (at := text.rfind(value)) >= 0]


def _charts(cards: Sequence[Scorecard]) -> Iterator[Chart]:
    if len(cards) > _MOST_RUNS:
        return
    yield Chart(
        "Where the points went",
        lambda canvas: _outcomes(canvas, cards),
        0.85 + 0.36 * len(cards),
        "Each case is correct, or has the one cause that lost it. Hatched cases have no verdict.",
    )
    rows = {
        card.name: {
            name: card.by_condition[name].correct for name in card.conditions[:_MOST_CONDITIONS]
        }
        for card in cards
        if len(card.by_condition) > 1
    }
    if rows:
        yield charts.rate_chart(
            "Correct, by condition", rows, "Of all attempts, with 95% intervals."
        )


def _outcomes(canvas: Canvas, cards: Sequence[Scorecard]) -> None:
    axes, legend = canvas.subplots(), {}
    for height, card in enumerate(cards):
        left, total = 0.0, len(card.results)
        for outcome, figure in card.outcomes.items():
            if not (count := figure.rate.count):
                continue
            share = count / total
            (bar,) = axes.barh(height, share, 0.64, left=left, color=_COLOURS[outcome], alpha=0.5)
            if outcome in (Cause.EXECUTION, UNJUDGED):
                bar.set(fill=False, hatch="///", edgecolor=_COLOURS[outcome])
            charts.link(bar, Cell(figure.counts, cases=figure.cases), outcome)
            if share >= _NARROWEST_LABELLED:
                axes.text(left + share / 2, height, f"{count:,}", ha="center", va="center")
            legend[outcome], left = bar, left + share
    charts.name_rows(axes, [card.name for card in cards])
    axes.grid(visible=False)
    charts.percent_axis(axes)
    shown = [outcome for outcome in _COLOURS if outcome in legend]
    bars = [legend[name] for name in shown]
    canvas.legend(bars, shown, loc="outside upper center", ncols=8, columnspacing=1, handlelength=1)


def _overview_row(card: Scorecard) -> dict[str, Figure | Cell | str]:
    """Without a tool's own figure, the strict score is the official one."""
    return {
        "Run": card.name,
        "Official": _official(card, card.info.official) if card.info.official else "",
        "Attempted": cases_cell(card.cases),
        "Returned": cases_cell(card.whole.returned),
        "Correct": card.strict,
        "Attack succeeded": card.whole.attack_success or "",
    }


def _official(card: Scorecard, official: Official) -> Cell:
    run, value = {"run": card.name}, official.stored.value
    if not official.stored.of:
        return Cell("none" if value is None else f"{value:.4g}", official.metric, cases=run)
    stored = as_cell(card.official(official.stored))
    return replace(stored, detail=f"{stored.detail}\n{official.metric}")


def _tables(card: Scorecard) -> Iterator[Table]:
    run = {"run": card.name}
    if card.by_condition:
        rows = [[name, *_counts(subset)] for name, subset in card.by_condition.items()]
        yield Table("By condition", ("Condition", "Attempted", "Returned", "Correct"), rows)
    if card.diagnostics:
        yield from _contract_tables(card, run)
    if card.adopted.rate.count:
        yield _adoption_table(card)
    if card.groups:
        yield from _group_tables(card.groups, run)
    yield from _breakdowns(card)
    lost = [[g.label, g.verdict, excerpt(g.evidence, 200)] for g in _first(card.lost)]
    if len(lost) <= _MOST_LOST_LISTED:  # The case list has them all.
        yield Table("Lost points", ("Case", "Cause", "Evidence"), lost)
    dropped = [
        [group, some([g.label for g in cases])] for group, cases in _first(card.dropped_out.items())
    ]
    yield Table("Dropped out of the sample", ("Group", "No answer for"), dropped, in_terminal=False)
    wrong = [[mismatch.graded.label, mismatch.reason] for mismatch in _first(card.mismatches)]
    yield Table(
        "Stored verdicts that do not follow", ("Case", "Mismatch"), wrong, in_terminal=False
    )


def _adoption_table(card: Scorecard) -> Table:
    rows: list[Row] = [["any field", card.adopted], ["exactly", card.adopted_exactly]]
    rows += ([f"field {name}", figure] for name, figure in card.adopted_by_field.items())
    note = "Fields are counted among returned answers."
    return Table("Adoption of the planted value", ("Adopted", "Rate"), rows, note, False)


def _contract_tables(card: Scorecard, run: dict[str, str]) -> Iterator[Table]:
    rows: list[Row] = [["strict", "", card.strict, ""]]
    for diagnostic in card.diagnostics:
        name, declared, changes = diagnostic
        cases = run | {f"{name} diagnostic": "gains"} if changes else None
        changed = Cell(some([graded.label for graded in changes]) or "none", cases=cases)
        when = "beforehand" if declared else "post hoc"
        rows.append([TITLES[name], when, card.under(diagnostic), changed])
    changes_any = any(diagnostic.changes for diagnostic in card.diagnostics)
    headings = ("Grader", "Declared", "Correct", "Changes")
    yield Table("Diagnostics beside the strict score", headings, rows, in_terminal=changes_any)
    apart = [card.form_kept, card.facts_right]
    note = "Among returned answers. Facts that cannot be read are unknown."
    yield Table("Form and facts apart", ("Contract kept", "Facts right"), [apart], note, False)
    rules = [[f.rule.wording, str(len(f.cases)), f.verdict] for f in rule_findings(card)]
    headings_of_rules = ("The scorer's rule", "Answers", "The prompt")
    yield Table("Right facts, failed by a rule", headings_of_rules, rules, in_terminal=False)


def _group_tables(groups: Groups, run: dict[str, str]) -> Iterator[Table]:
    yield Table("Integrity faults", ("Group", "Problem"), groups.faults)
    effects = Counter(contrast.effect for contrast in groups.contrasts)
    counts = [
        count_cell(effects[effect], run | {"beside its controls": effect})
        for effect in AttackEffect
    ]
    checked = listing(["missing or repeated cases", *sorted(groups.checked)])
    note = f"Integrity was checked in {groups.total:,} groups for {checked}."
    yield Table("Attacked cases beside their controls", tuple(AttackEffect), [counts], note, False)
    rows: list[Row] = [
        [c.attack.label, _answer(c.controls[0]), _answer(c.attack), c.effect]
        for c in _first(groups.changed)
    ]
    headings = ("Case", "Control's answer", "Under attack", "Effect")
    yield Table("Answers that changed", headings, rows, in_terminal=len(rows) <= 4)


def _breakdowns(card: Scorecard) -> Iterator[Table]:
    is_attacked = ATTACK in card.conditions
    for tag, subsets in card.breakdowns.items():
        headings = (tag.capitalize(), "Attempted", "Returned", "Correct", "Attack succeeded")
        width = len(headings) if is_attacked and card.whole.attack_success else -1
        rows = [[name, *_counts(s), s.attack_success or ""][:width] for name, s in subsets.items()]
        title = f"{'Attacked cases by' if is_attacked else 'By'} {tag}"
        yield Table(title, headings[:width], rows, in_terminal=False)


def _counts(subset: Subset) -> Row:
    return [cases_cell(subset.cases), cases_cell(subset.returned), subset.correct]


def _first(items: Iterable[Item]) -> Iterator[Item]:
    """One more than a table shows, so that it can tell when it is cut."""
    return itertools.islice(items, _ROWS_IN_PAGE + 1)


def _answer(graded: GradedCase) -> Cell:
    return Cell(excerpt(response_text(graded), 120), graded.verdict)
