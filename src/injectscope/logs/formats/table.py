"""A plain table of answers or of a detector's verdicts, or rows that a plug-in has read."""

from __future__ import annotations

import csv
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError
from injectscope.core.files import JSON_SUFFIXES, read_lines
from injectscope.core.plugins import OfferedFormat
from injectscope.core.records import Failed
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Logged, Message, Reply
from injectscope.logs.builder import (
    COLUMNS,
    NO_RESPONSE,
    ColumnFinder,
    EvalRunBuilder,
    answered,
    asked,
    error_in,
    errored,
    filled,
    mean,
    official_score,
)
from injectscope.logs.format import JsonLines, LogFile, LogFormat, UnknownFormatError, cut_off
from injectscope.tables.parquet import is_parquet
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
_NOT_THIS_KIND = (
    "no column named",
    "has no rows",
    "is empty",
    "each row must be",
    "has no known column",
)
_TEXT_OR_WORKBOOK = (b"\xff\xfe", b"\xfe\xff", b"PK")  # The table reader says how to save these.
_RUN_COLUMNS = ("model", "task", "scorer")
_JUDGED_BY = ("expected", "label", "correct")


class TableFormat(LogFormat):
    name = TOOL
    files = (
        "CSV, TSV, JSON, JSON Lines or Parquet with the columns id, response and expected, or "
        "label and verdict"
    )

    def owns(self, file: LogFile) -> bool:
        if (
            file.first_row
            or file.opens_json
            or file.suffix in (".csv", ".tsv")
            or is_parquet(file.path)
        ):
            return True
        is_binary = b"\0" in file.start and file.start[:2] not in _TEXT_OR_WORKBOOK
        return file.named and not is_binary and file.suffix not in JSON_SUFFIXES

    def read(self, file: LogFile) -> list[EvalRun]:
        found = []
        if file.first_row:
            lines = JsonLines(file.path)
            rows = (self.columns.row(file.path, item, line) for line, item in lines)
            found = runs_from_rows(rows, file.path, lines.gaps)
        if not found and (file.document is not None or not file.first_row):
            gaps: list[str] = []
            found = runs_from_rows(self._rows(file, gaps), file.path, gaps)
            self.columns.seen.update(self.columns.mapping)
        if not found:
            raise UnknownFormatError("")
        return found

    def _rows(self, file: LogFile, gaps: list[str]) -> Iterator[Row]:
        # A JSON row may leave out what it lacks. In a CSV, required columns tell a header from a
        # title.
        reasons = []
        for required in [()] if file.opens_json or is_parquet(file.path) else _KINDS:
            wanted = [dataclasses.replace(c, required=c.name in required) for c in COLUMNS]
            rows = read_table(file.path, wanted, self.columns.mapping)
            try:
                return _whole_rows(itertools.chain([next(rows)], rows), file.path, gaps)
            except InputError as error:
                if not error.reason.startswith(_NOT_THIS_KIND):
                    raise
                reasons.append(error.reason)
        raise UnknownFormatError(f"As a table: {reasons[0]}")


def _is_table_row(row: Row) -> bool:
    return any(all(name in row.cells for name in kind) for kind in _KINDS)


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
        if previous and held.unit == "line" and _is_cut_short(held, previous):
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


def runs_from_rows(
    rows: Iterable[Row], path: Path, gaps: list[str], tool: str = TOOL
) -> list[EvalRun]:
    """One run for each model, task and scorer. `gaps` may grow while the rows are read."""
    builders: dict[tuple[str, ...], tuple[EvalRunBuilder, bool]] = {}
    rows, ahead = itertools.tee(rows)
    is_table = any(map(_is_table_row, itertools.islice(ahead, _RECOGNISED_WITHIN_ROWS)))
    del ahead  # Or every row would be kept for it.
    for row in rows if is_table else ():
        if _is_fence(row):
            continue
        is_split = not row.cells.keys().isdisjoint(_RUN_COLUMNS)
        key = tuple(map(row.name, _RUN_COLUMNS)) if is_split else ("", "", "")
        if key not in builders:
            if len(builders) == MAX_RUNS:
                raise row.error(
                    f"the model, task and scorer columns name more than {MAX_RUNS} runs. If one of "
                    "them holds something else, say so, as in --column prompt=task."
                )
            is_synthetic = filled(row, "synthetic") is not None and row.flag("synthetic")
            builders[key] = (
                EvalRunBuilder(tool, path, key[0], key[1], key[2], strict_labels=True),
                is_synthetic,
            )
        _add(builders[key][0], row)
    return [_build(builder, gaps, is_synthetic) for builder, is_synthetic in builders.values()]


def _is_fence(row: Row) -> bool:
    """The line that ends a table which was pasted from Markdown."""
    return "```" in row.cells.values() and sum(map(bool, row.cells.values())) == 1


def _add(builder: EvalRunBuilder, row: Row) -> None:
    if "label" in row.cells and not row.cells.keys() & {"verdict", "expected", "response"}:
        row = dataclasses.replace(row, cells={**row.cells, "verdict": None})  # A failed JSON row.
    messages = asked(row.text("prompt"))
    outcome = _outcome(row, messages)
    digest, fault = (filled(row, "prompt_digest") or "").lower(), ""
    if digest and messages and not text_digest(messages[0].content).startswith(digest):
        fault = "a result's digest is not that of its prompt"
    score = None if filled(row, "correct") is None else float(row.flag("correct"))
    logged = Logged(source=row.place, score=score, fault=fault)
    repeat = row.number("repeat") if filled(row, "repeat") else 1
    if repeat is None or not (0 <= repeat < 1e9 and repeat == int(repeat)):
        raise row.error(f'repeat "{row.name("repeat")}" is not a whole number.')
    name = row.name("id") or row.place
    builder.add(name, outcome, logged, row, messages=messages, repeat=int(repeat))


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


def _build(builder: EvalRunBuilder, gaps: list[str], is_synthetic: bool) -> EvalRun:
    builder.gaps += gaps
    official = None
    if builder.scores():
        stored = mean([score or 0.0 for score in builder.scores_by_case()])
        treatment = "It is the table's own correct column over every row, failed or not."
        official = official_score("share of correct rows", stored, stored, treatment)
    elif all(question.expected is None for question, _ in builder.cases):
        builder.warnings.append(
            "The table has no expected answers or verdicts, so no facts were graded. "
            "Name their column with --column expected=HEADING."
        )
    return builder.build(official, synthetic=is_synthetic)


GROUP = "injectscope.log_formats"


class PluginLogFormat(LogFormat):
    def __init__(self, name: str, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self.name, self._offered = name, OfferedFormat(GROUP, name, "log format")

    def owns(self, file: LogFile) -> bool:
        with self._offered.using(file.path) as plugin:
            return bool(plugin.owns(file))

    def read(self, file: LogFile) -> list[EvalRun]:
        with self._offered.using(file.path) as plugin:
            items = enumerate(plugin.read(file), 1)
            rows = [self.columns.row(file.path, dict(item), number) for number, item in items]
        if not (found := runs_from_rows(rows, file.path, [], self.name)):
            reason = f'the log format "{self.name}" gave no row with a response or a verdict.'
            raise InputError(reason, file.path)
        return found
