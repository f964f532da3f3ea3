"""A section in the terminal. Only `Text` objects are printed, so nothing is read as markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from injectscope.core.text import listing, printable
from injectscope.report.section import (
    Aside,
    Cell,
    Passage,
    PathMap,
    Row,
    Section,
    Severity,
    Table,
    Takeaway,
    Tone,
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


_STYLES = {Tone.PLAIN: "", Tone.GOOD: "green", Tone.BAD: "red", Tone.WARN: "yellow"} | {
    Tone.MUTED: "dim"
}
_SIGNS = {
    Severity.HIGH: ("✕", "bold red"),
    Severity.MEDIUM: ("!", "bold yellow"),
    Severity.NOTE: ("·", "dim"),
    Severity.GOOD: ("✓", "bold green"),
}
_WIDTH_WHEN_PIPED = 120
_LONGEST_PASSAGE = 2000


_details: ContextVar[bool] = ContextVar("details", default=False)


@contextmanager
def in_detail(wanted: bool) -> Iterator[None]:
    token = _details.set(wanted)
    try:
        yield
    finally:
        _details.reset(token)


def wants_details() -> bool:
    return _details.get()


def print_sections(sections: Sequence[Section]) -> None:
    """The first of several sums up the rest. In detail it comes last, where the eye lands."""
    if not _details.get():
        _print_brief(Brief.of(sections[0]))
        return
    for section in (*sections[1:], sections[0]):
        if len(sections) > 1:
            _console().print()
            _console().rule(_text(section.title, "bold"), align="left", style="dim")
        _print_section(section)


def _print_brief(brief: Brief) -> None:
    console = _console()
    for takeaway in brief.takeaways:
        sign, style = _SIGNS[takeaway.severity]
        line = Text.assemble((f"{sign} ", style), _text(" ".join(str(takeaway.sentence).split())))
        console.print(line, soft_wrap=not console.is_terminal)
    if brief.table:
        _print_table(console, brief.table)
    if brief.left_out:
        console.print(_text(f"--details prints {listing(brief.left_out)}.", "dim"))
    _print_labelled(console, "Warning: ", brief.warnings, "yellow")
    if brief.next_step:  # Unwrapped, so that a command can be copied.
        console.print()
        console.print(Text.assemble(("Next: ", "cyan"), _text(brief.next_step)), soft_wrap=True)


def _console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = max(console.width, _WIDTH_WHEN_PIPED)
    return console


def _print_section(section: Section) -> None:
    console = _console()
    for finding in section.findings:
        lines = str(finding).replace("\n", "\n  ")
        console.print(_text(lines, "bold"), soft_wrap=not console.is_terminal)
    for block in section.blocks:
        if isinstance(block, Passage) and block.in_terminal:
            _print_passage(console, block)
        elif isinstance(block, Table) and block.in_terminal and block.rows:
            _print_table(console, block)
        elif isinstance(block, PathMap) and block.entries:
            _print_paths(console, block)
    _print_labelled(console, "Warning: ", section.warnings, "yellow")
    _print_labelled(console, "Next: ", section.advice, "cyan")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _print_labelled(console: Console, label: str, lines: Sequence[str], style: str) -> None:
    if lines:
        console.print()
    for line in lines:
        console.print(Text.assemble((label, style), _text(line)), soft_wrap=not console.is_terminal)


def _print_table(console: Console, table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in table.headings:
        grid.add_column(_text(heading), overflow="fold")
    for row in table.rows:
        grid.add_row(*(_cell(as_cell(shown)) for shown in row))
    console.print()
    console.print(_text(table.title, "bold"))
    console.print(grid)
    if table.note:
        console.print(_text(table.note, "dim"), soft_wrap=not console.is_terminal)


def _print_paths(console: Console, paths: PathMap) -> None:
    _print_table(console, paths.table)
    for entry in (entry for entry in paths.entries if entry.witness):
        label = f"Witness of {entry.sources[0]} → {entry.action} ({entry.harm})"
        told = "\n".join(f"{turn.label}: {turn.text}" for turn in entry.witness)
        _print_passage(console, Passage(label, told))


def _cell(cell: Cell) -> Text:
    second_line = [_text("\n" + cell.detail, "dim")] if cell.detail else []
    return Text.assemble(_text(cell.text, _STYLES[cell.tone]), *second_line)


def _print_passage(console: Console, passage: Passage) -> None:
    shown = passage.text[:_LONGEST_PASSAGE]
    body = _text(shown)
    for start, end, tone in passage.marks:
        # Escapes lengthen the text, so positions are measured after escaping.
        body.stylize(f"bold {_STYLES[tone]}", *(len(printable(shown[:at])) for at in (start, end)))
    if len(shown) < len(passage.text):
        body.append(" … (the report has the rest)", "dim")
    console.print()
    console.print(_text(passage.label, "bold"))
    console.print(body, soft_wrap=True)
