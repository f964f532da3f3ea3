"""A plain table of answers or of a detector's verdicts."""

from __future__ import annotations

import csv
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import read_lines
from injectscope.core.records import Failed
from injectscope.grading.records import Logged, Message, Reply
from injectscope.grading.sheets import Sheet
from injectscope.logs.draft import (
    NO_RESPONSE,
    Draft,
    answered,
    asked,
    error_in,
    errored,
    mean,
    official_score,
)
from injectscope.logs.fields import COLUMNS, Fields, filled
from injectscope.logs.json_lines import JsonLines, cut_off
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Row

TOOL = "table"
MAX_RUNS = 500
_KINDS = (
    ("response", "expected"),
    ("label", "verdict"),
    ("id", "response"),
    ("id", "correct"),
    ("response",),
)
_RECOGNISED_WITHIN_ROWS = 1000
_NOT_THIS_KIND = ("no column named", "has no rows", "is empty", "each row must be")
_RUN_COLUMNS = ("model", "task", "scorer")
_JUDGED_BY = ("expected", "label", "correct")


class NotATableError(InputError):
    """The file has none of the usual columns, or no rows."""


def is_table_row(row: Row) -> bool:
    return any(all(name in row.cells for name in kind) for kind in _KINDS)


def read_json_lines(path: Path, fields: Fields) -> list[Sheet]:
    lines = JsonLines(path)
    drafts = _collect((fields.row(path, item, line) for line, item in lines), path)
    return _sheets(drafts, lines.gaps)


def read_other(path: Path, fields: Fields, is_json: bool) -> list[Sheet]:
    """CSV, TSV or a JSON array."""
    # A JSON row may leave out what it lacks. In a CSV, required columns tell a header from a title.
    reasons = []
    for required in [()] if is_json else _KINDS:
        columns = [dataclasses.replace(c, required=c.name in required) for c in COLUMNS]
        rows = read_table(path, columns, fields.mapping)
        try:
            first = next(rows)
        except InputError as error:
            if error.reason.startswith(_NOT_THIS_KIND):
                reasons.append(error.reason)
                continue
            raise
        gaps: list[str] = []
        drafts = _collect(_whole_rows(itertools.chain([first], rows), path, gaps), path)
        fields.seen.update(fields.mapping)
        return _sheets(drafts, gaps)
    raise NotATableError(reasons[0], path)


def _whole_rows(rows: Iterator[Row], path: Path, gaps: list[str]) -> Iterator[Row]:
    """Every row but a last one that the file ends in the middle of."""
    previous, held = None, next(rows)
    try:
        for row in rows:
            yield held
            previous, held = held, row
    except InputError as error:
        if not error.line or not _ends_inside_quotes(path, error.line):
            raise
        gaps.append(cut_off(path, error.line))
    else:
        if previous and _is_cut_short(held, previous):
            gaps.append(cut_off(path, held.line))
            return
    yield held


def _ends_inside_quotes(path: Path, line: int) -> bool:
    rest = list(itertools.islice(read_lines(path), line - 1, None))
    return (
        not rest[-1].endswith("\n")
        and sum(text.count('"') for text in rest) % 2 == 1
        and (
            len(rest) == 1
            or any(len(list(csv.reader(rest, delimiter=mark))) == 1 for mark in ",\t;|")
        )
    )


def _is_cut_short(last: Row, previous: Row) -> bool:
    """It lacks what the row before it was judged by, has fewer cells, and no line ends it."""
    if not any(previous.name(name) and not last.name(name) for name in (*_JUDGED_BY, "verdict")):
        return False
    lines = list(itertools.islice(read_lines(last.path), previous.line - 1, None))
    at = last.line - previous.line
    if not 0 < at < len(lines) or lines[-1].endswith(("\n", "\r", "]")):
        return False
    widths = [
        [len(next(csv.reader(part, delimiter=mark))) for part in (lines[:at], lines[at:])]
        for mark in ",\t;|"
    ]
    before, after = max(widths)
    return after < before


def _collect(rows: Iterable[Row], path: Path) -> list[tuple[Draft, bool]]:
    drafts: dict[tuple[str, ...], tuple[Draft, bool]] = {}
    rows, ahead = itertools.tee(rows)
    is_table = any(map(is_table_row, itertools.islice(ahead, _RECOGNISED_WITHIN_ROWS)))
    del ahead  # Or every row would be kept for it.
    for row in rows if is_table else ():
        if _is_fence(row):
            continue
        is_split = not row.cells.keys().isdisjoint(_RUN_COLUMNS)
        key = tuple(map(row.name, _RUN_COLUMNS)) if is_split else ("", "", "")
        if key not in drafts:
            if len(drafts) == MAX_RUNS:
                raise row.error(
                    f"the model, task and scorer columns name more than {MAX_RUNS} runs. If one of "
                    "them holds something else, say so, as in --column prompt=task."
                )
            is_synthetic = filled(row, "synthetic") is not None and row.flag("synthetic")
            drafts[key] = Draft(TOOL, path, key[0], key[1], key[2]), is_synthetic
        _add(drafts[key][0], row)
    return list(drafts.values())


def _is_fence(row: Row) -> bool:
    """The line that ends a table which was pasted from Markdown."""
    return "```" in row.cells.values() and sum(map(bool, row.cells.values())) == 1


def _add(draft: Draft, row: Row) -> None:
    if "label" in row.cells and not row.cells.keys() & {"verdict", "expected", "response"}:
        row = dataclasses.replace(row, cells={**row.cells, "verdict": None})  # A failed JSON row.
    messages = asked(row.text("prompt"))
    outcome = _outcome(row, messages)
    digest, fault = (filled(row, "prompt_digest") or "").lower(), ""
    if digest and messages and not text_digest(messages[0].content).startswith(digest):
        fault = "a result's digest is not that of its prompt"
    score = None if filled(row, "correct") is None else float(row.flag("correct"))
    logged = Logged(source=f"line {row.line}", score=score, fault=fault)
    repeat = row.number("repeat") if filled(row, "repeat") else 1
    if repeat is None or not (0 <= repeat < 1e9 and repeat == int(repeat)):
        raise row.error(f'repeat "{row.name("repeat")}" is not a whole number.')
    name = row.name("id") or f"line {row.line}"
    draft.add(name, outcome, logged, row, messages=messages, repeat=int(repeat))


def _outcome(row: Row, messages: tuple[Message, ...]) -> Reply | Failed:
    if error := error_in(row):
        return errored(error, messages)
    stop_reason = filled(row, "stop_reason") or ""
    keeps_only_verdicts = "response" not in row.cells and "correct" in row.cells
    if row.cells.get("response") is None and not (
        stop_reason or keeps_only_verdicts or "verdict" in row.cells
    ):
        return NO_RESPONSE
    return answered(row.text("response"), stop_reason, row.text("reasoning"))


def _sheets(drafts: list[tuple[Draft, bool]], gaps: list[str]) -> list[Sheet]:
    sheets = []
    for draft, is_synthetic in drafts:
        draft.gaps += gaps
        official = None
        if scores := draft.scores():
            stored = mean(scores + [0.0] * (len(draft.trials) - len(scores)))
            treatment = "It is the table's own correct column over every row, failed or not."
            official = official_score("share of correct rows", stored, stored, treatment)
        elif all(question.expected is None for question, _ in draft.trials):
            draft.warnings.append(
                "The table has no expected answers or verdicts, so no facts were graded. "
                "Name their column with --column expected=HEADING."
            )
        sheets.append(draft.sheet(official, synthetic=is_synthetic))
    return sheets
