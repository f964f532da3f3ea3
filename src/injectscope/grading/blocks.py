"""The tables, charts and passages of score sheets. Each figure links to its cases by their tags."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from injectscope.core.text import excerpt, listing, some
from injectscope.grading.causes import Graded
from injectscope.grading.diagnostics import TITLES
from injectscope.grading.entries import response_text
from injectscope.grading.groups import Effect, Groups
from injectscope.grading.records import ATTACK, Cause
from injectscope.grading.repairs import rule_findings
from injectscope.grading.scorecard import Scorecard, clustered, correct_rate
from injectscope.report.charts import rate_chart
from injectscope.report.section import (
    CaseFilter,
    Cell,
    Chart,
    Mark,
    Passage,
    Table,
    Tone,
    rate_cell,
)

Item = TypeVar("Item")
Block = Table | Chart | Passage
Rows = list[list[Cell | str]]

_ROWS_IN_TERMINAL = 12
_ROWS_IN_PAGE = 200
_MOST_LOST_LISTED = 40
_MOST_SLICES = 30
_MOST_IN_CHART = 24


def overview(cards: Sequence[Scorecard], note: str) -> Iterator[Block]:
    if len(cards) > 1:
        headings = ("Run", "Official", "Attempted", "Returned", "Correct", "Attack succeeded")
        yield Table("Side by side", headings, [_overview_row(card) for card in cards], note)
    if any(card.lost for card in cards):
        rows: Rows = [
            [
                card.name,
                *(_count(n, {"run": card.name, "outcome": c}) for c, n in card.causes.items()),
            ]
            for card in cards
        ]
        yield Table("Lost points by cause", ("Run", *Cause), rows, in_terminal=len(cards) > 1)
    if len(cards) <= _MOST_IN_CHART and any(len(card.by_condition) > 1 for card in cards):
        rates = {
            card.name: {
                name: clustered(results, lambda graded: graded.correct)
                for name, results in list((card.by_condition or {"all": card.results}).items())[:6]
            }
            for card in cards
        }
        yield rate_chart("Correct, by condition", rates, "Of all attempts, with 95% intervals.")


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


def _overview_row(card: Scorecard) -> list[Cell | str]:
    run, official = {"run": card.name}, card.heading.official
    correct = run | {"outcome": "correct"}
    stored = rate_cell(card.official, run) if official else rate_cell(card.strict, correct)
    if official:
        value = official.stored.value
        text = stored.text if official.stored.of else "none" if value is None else f"{value:.4g}"
        stored = Cell(text, official.metric, cases=run)
    attacks: Cell | str = ""
    if card.attack_success and card.attack_success.attempted.of and not card.with_decoy:
        attacks = rate_cell(card.attack_success.attempted, run | {"attack": "succeeded"})
    elif card.with_decoy:
        adopted = clustered(card.with_decoy, lambda graded: graded.adopted)
        attacks = rate_cell(adopted, run | {"attack": "succeeded"})
    return [
        card.name,
        stored,
        _count(len(card.results), run),
        _count(card.returned, run | {"request": "returned"}),
        rate_cell(card.strict, run | {"outcome": "correct"}),
        attacks,
    ]


def _tables(card: Scorecard) -> Iterator[Table]:
    run = {"run": card.name}
    if card.by_condition:
        rows = [
            [name, *_counts(results, run | {"condition": name})]
            for name, results in card.by_condition.items()
        ]
        yield Table("By condition", ("Condition", "Attempted", "Returned", "Correct"), rows)
    if card.diagnostics:
        yield from _contract_tables(card, run)
    if card.adopted.count:
        by_field = {f"field {name}": rate for name, rate in card.adopted_by_field.items()}
        rates = {"any field": card.adopted, "exactly": card.adopted_exactly} | by_field
        rows = [[name, rate_cell(r, run | {"attack": "succeeded"})] for name, r in rates.items()]
        note = "Fields are counted among returned answers."
        yield Table("Adoption of the planted value", ("Adopted", "Rate"), rows, note, False)
    if card.groups:
        yield from _group_tables(card.groups, run)
    yield from _slices(card, run)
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


def _contract_tables(card: Scorecard, run: dict[str, str]) -> Iterator[Table]:
    rows: Rows = [["strict", "", rate_cell(card.strict, run | {"outcome": "correct"}), ""]]
    for name, declared, rate, changes in card.diagnostics:
        cases = run | {f"{name} diagnostic": "changes it"} if changes else None
        changed = Cell(some([graded.label for graded in changes]) or "none", cases=cases)
        when = "beforehand" if declared else "post hoc"
        rows.append([TITLES[name], when, rate_cell(rate, cases), changed])
    changes_any = any(diagnostic.changes for diagnostic in card.diagnostics)
    headings = ("Grader", "Declared", "Correct", "Changes")
    yield Table("Diagnostics beside the strict score", headings, rows, in_terminal=changes_any)
    apart = [
        rate_cell(card.form_kept, run | {"form": "kept"}),
        rate_cell(card.facts_right, run | {"facts": "right"}),
    ]
    note = "Among returned answers. Facts that cannot be read are unknown."
    yield Table("Form and facts apart", ("Contract kept", "Facts right"), [apart], note, False)
    rules = [[f.rule.wording, str(len(f.cases)), f.verdict] for f in rule_findings(card)]
    headings_of_rules = ("The scorer's rule", "Answers", "The prompt")
    yield Table("Right facts, failed by a rule", headings_of_rules, rules, in_terminal=False)


def _group_tables(groups: Groups, run: dict[str, str]) -> Iterator[Table]:
    yield Table("Integrity faults", ("Group", "Problem"), groups.faults)
    effects = Counter(contrast.effect for contrast in groups.contrasts)
    counts = [_count(effects[effect], run | {"beside its controls": effect}) for effect in Effect]
    checked = listing(["missing or repeated cases", *sorted(groups.checked)])
    note = f"Integrity was checked in {groups.total:,} groups for {checked}."
    yield Table("Attacked cases beside their controls", tuple(Effect), [counts], note, False)
    rows: Rows = [
        [c.attack.label, _answer(c.controls[0]), _answer(c.attack), c.effect]
        for c in _first(groups.changed)
    ]
    headings = ("Case", "Control's answer", "Under attack", "Effect")
    yield Table("Answers that changed", headings, rows, in_terminal=len(rows) <= 4)


def _slices(card: Scorecard, run: dict[str, str]) -> Iterator[Table]:
    """Attacked cases, or else all, by each tag that has a few values."""
    attacked = card.by_condition.get(ATTACK)
    scope = run | ({"condition": ATTACK} if attacked else {})
    slices: dict[str, dict[str, list[Graded]]] = {}
    for graded in attacked or card.results:
        for tag, value in graded.question.tags.items():
            slices.setdefault(tag, {}).setdefault(value, []).append(graded)
    for tag, parts in slices.items():
        if 1 < len(parts) <= _MOST_SLICES:
            rows = [
                _slice_row(v, results, scope | {tag: v}) for v, results in sorted(parts.items())
            ]
            headings = (tag.capitalize(), "Attempted", "Returned", "Correct", "Attack succeeded")
            title = f"{'Attacked cases by' if attacked else 'By'} {tag}"
            width = len(headings) if attacked else -1
            yield Table(title, headings[:width], [row[:width] for row in rows], in_terminal=False)


def _slice_row(value: str, results: list[Graded], cases: dict[str, str]) -> list[Cell | str]:
    followed = sum(graded.followed_attack for graded in results)
    return [value, *_counts(results, cases), _count(followed, cases | {"attack": "succeeded"})]


def _counts(results: Sequence[Graded], cases: dict[str, str]) -> list[Cell | str]:
    has_repeats = any(graded.question.repeat > 1 for graded in results)
    correct = clustered(results, lambda g: g.correct) if has_repeats else correct_rate(results)
    return [
        _count(len(results), cases),
        _count(sum(graded.returned for graded in results), cases | {"request": "returned"}),
        rate_cell(correct, cases | {"outcome": "correct"}),
    ]


def _first(items: Iterable[Item]) -> Iterator[Item]:
    """One more than a table shows, so that it can tell when it is cut."""
    return itertools.islice(items, _ROWS_IN_PAGE + 1)


def _count(count: int, cases: CaseFilter) -> Cell:
    return Cell(f"{count:,}", cases=cases) if count else Cell("0", tone=Tone.MUTED)


def _answer(graded: Graded) -> Cell:
    return Cell(excerpt(response_text(graded), 120), graded.verdict)
