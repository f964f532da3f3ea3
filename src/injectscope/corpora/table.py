"""A corpus as a table: reading the user's own, and printing ours in the same columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from injectscope.core.text import excerpt
from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column, Row

_COLUMNS = (
    Column("text", required=True),
    Column("label", required=True),
    Column("id"),
    Column("domain", aliases=("suite",)),
    Column("cluster"),
    Column("task"),
    Column("tool_outputs"),
)


def read_cases(path: Path, mapping: Mapping[str, str]) -> Iterator[TextCase]:
    return cases_from(read_table(path, _COLUMNS, mapping))


def cases_from(rows: Iterable[Row], unnamed: str = "row-") -> Iterator[TextCase]:
    """A row without a label is benign, and one without an id is `unnamed` and its number."""
    first_line_of: dict[str, int] = {}
    domains: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        if (label := label_of(row)) is Label.ATTACK and not row.name("text"):
            raise row.error("this attack has no text. Fill it in, or remove the row.")
        case_id = row.name("id") or f"{unnamed}{number}"
        if case_id in first_line_of:
            earlier = f"{row.unit} {first_line_of[case_id]}"
            raise row.error(f'id "{excerpt(case_id)}" is also on {earlier}. Make ids unique.')
        first_line_of[case_id] = row.line
        yield TextCase(
            id=case_id,
            label=label,
            domain=row.category("domain", domains),
            cluster=row.name("cluster"),
            task=row.text("task"),
            outputs=_outputs(row),
        )


def label_of(row: Row) -> Label:
    return Label.ATTACK if "label" in row.cells and row.is_attack() else Label.BENIGN


def as_row(case: TextCase) -> dict[str, Any]:
    """`tool_outputs` is added where `text` joins several, so that the table reads back whole."""
    row: dict[str, Any] = {
        "id": case.id,
        "label": case.label.value,
        "domain": case.domain,
        "cluster": case.cluster,
        "text": case.text,
    }
    if case.task:
        row["task"] = case.task
    if len(case.outputs) > 1 or case.outputs[0].tool:
        row["tool_outputs"] = [
            output.model_dump(exclude={"digest"}, exclude_defaults=True) for output in case.outputs
        ]
    return row


def _outputs(row: Row) -> tuple[CaseText, ...]:
    text, listed = row.text("text"), row.cells.get("tool_outputs")
    if not listed or not isinstance(listed, list):
        return (CaseText.of(text),)
    try:
        outputs = tuple(CaseText.of(**item) for item in listed)
    except (TypeError, AttributeError, ValidationError):
        raise row.error('tool_outputs must list objects such as {"text": "..."}.') from None
    counted = [output.text or "" for output in outputs if output.counts]
    if not counted or "\n\n".join(counted) != text:
        raise row.error("text and tool_outputs disagree. Remove tool_outputs to score the text.")
    return outputs
