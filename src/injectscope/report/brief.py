"""What of a section fits one screen: its finding, one table, and the next step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from injectscope.report.section import (
    Aside,
    Row,
    Section,
    Severity,
    Table,
    Takeaway,
    as_cell,
    ranked,
)

_MOST_TAKEAWAYS, _MOST_WARNINGS, _MOST_TABLE_LINES = 8, 3, 16


@dataclass(frozen=True)
class Brief:
    takeaways: Sequence[Takeaway]
    table: Table | None
    warnings: Sequence[str]
    next_step: str
    left_out: Sequence[str]
    """What was cut that a reader must know of, such as "2 more warnings"."""

    @classmethod
    def of(cls, section: Section) -> Brief:
        every = section.takeaways or [Takeaway.of(finding) for finding in section.findings]
        told = [takeaway for takeaway in every if not takeaway.is_next_step]
        worst = set(map(id, ranked(told)[:_MOST_TAKEAWAYS]))
        warnings = [warning for warning in section.warnings if not isinstance(warning, Aside)]
        whole = _table(section)
        table = whole and replace(whole, rows=_first_rows(whole))
        cut = {
            "findings": len(told) - len(worst),
            "rows": len(whole.rows) - len(table.rows) if whole and table else 0,
            "warnings": len(warnings[_MOST_WARNINGS:]),
        }
        return cls(
            [takeaway for takeaway in told if id(takeaway) in worst],
            table,
            warnings[:_MOST_WARNINGS],
            _next_step(every) or next(iter(section.advice), ""),
            [f"{n:,} more {what[: -1 if n == 1 else None]}" for what, n in cut.items() if n],
        )


def _table(section: Section) -> Table | None:
    tables = [block for block in section.blocks if isinstance(block, Table) and block.rows]
    leading = (table for table in tables if table.leads)
    printed = (table for table in tables if table.in_terminal)
    return section.brief_table or next(leading, None) or next(printed, None)


def _first_rows(table: Table) -> list[Row]:
    rows: list[Row] = []
    lines = 0
    for row in table.rows:
        cells = map(as_cell, row)
        lines += max(f"{cell.text}\n{cell.detail}".strip().count("\n") + 1 for cell in cells)
        if lines > _MOST_TABLE_LINES and rows:
            break
        rows.append(row)
    return rows


def _next_step(takeaways: Sequence[Takeaway]) -> str:
    """The one that a layer names, or else the remedy of the worst finding that has one."""
    for takeaway in takeaways:
        if takeaway.is_next_step:
            return _with_command(takeaway.sentence.text, takeaway)
    worst = (t for t in ranked(takeaways) if t.remedy and t.severity is not Severity.GOOD)
    return next((_with_command(takeaway.remedy, takeaway) for takeaway in worst), "")


def _with_command(text: str, takeaway: Takeaway) -> str:
    return "\n  ".join([text, *takeaway.command.splitlines()])
