"""An audit's section of the report."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.audit.metrics import FilesRead
from injectscope.core.text import listing, plural, some
from injectscope.grading.analysis.metrics import Scorecard
from injectscope.grading.records import EvalRunInfo
from injectscope.grading.views.section import graded_section
from injectscope.report.section import Section, Table

_BROKEN_SHOWN = 10


def audit_section(cards: list[Scorecard], files: FilesRead) -> Section:
    unread = {"Broken files": files.broken, "Side files, which hold no run": files.side_files}
    return graded_section(
        cards,
        "Audit",
        "What did the score really count?",
        overview_note="Runs stand in the order read. They are not pooled or ranked.",
        opening=[_opening([card.info for card in cards])],
        warnings=_warnings(files),
        more_blocks=[
            Table(title, ("File and cause",), [[line] for line in lines], in_terminal=False)
            for title, lines in unread.items()
        ],
        method=[
            f"{card.name}: {card.info.official.treatment}"
            for card in cards
            if card.info.official and not card.info.notes
        ],
    )


def _opening(runs: list[EvalRunInfo]) -> str:
    made_up = " The data is synthetic." if all(info.synthetic for info in runs) else ""
    if len(runs) > 1:
        tools = listing(dict.fromkeys(info.tool for info in runs))
        return f"Audit of {len(runs)} runs ({tools}), each counted apart.{made_up}"
    (info,) = runs
    details = info.tool, info.task if info.task != info.name else "", info.scorer
    return f"Audit of {info.name} ({', '.join(filter(None, details))}).{made_up}"


def _warnings(files: FilesRead) -> Iterator[str]:
    if broken := files.broken:
        yield f"{plural(len(broken), 'file')} could not be read, and stayed out of the figures."
        yield from broken[:_BROKEN_SHOWN]
    if unknown := files.unknown:
        yield f"{plural(len(unknown), 'file')} of no known kind passed over: {some(unknown)}."
