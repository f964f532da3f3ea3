"""A section in the terminal. Only `Text` objects are printed, so nothing is read as markup."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from injectscope.core.text import printable
from injectscope.report.section import Cell, Passage, Section, Table, Tone, as_cell

_STYLES = {Tone.PLAIN: "", Tone.GOOD: "green", Tone.BAD: "red", Tone.WARN: "yellow"} | {
    Tone.MUTED: "dim"
}
_WIDTH_WHEN_PIPED = 120
_LONGEST_PASSAGE = 2000


def print_sections(sections: Sequence[Section]) -> None:
    """The first of several sums up the rest, so it comes last, where the eye lands."""
    for section in (*sections[1:], sections[0]):
        if len(sections) > 1:
            _console().print()
            _console().rule(_text(section.title, "bold"), align="left", style="dim")
        _print_section(section)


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
