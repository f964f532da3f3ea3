"""False alarms as an agent's users meet them: by conversation, and by tool."""

from __future__ import annotations

from collections.abc import Mapping

from injectscope.detectors.scoring.verdicts import Verdicts
from injectscope.report.section import Cell, Row, Sentence, Table


def halted(verdicts: Verdicts) -> Sentence | str:
    """Empty where the texts did not come from conversations."""
    if (figure := verdicts.by_conversation()) is None:
        return ""
    return Sentence(
        f" One false alarm halts a conversation, so it would halt {figure} of the benign ones.",
        [figure],
    )


def alarms_table(columns: Mapping[str, Verdicts]) -> Table:
    """It has no rows where the texts did not come from conversations."""
    whole = [figure for verdicts in columns.values() if (figure := verdicts.by_conversation())]
    by_tool = [verdicts.by_tool() for verdicts in columns.values()]
    rows: list[Row] = [[Cell("Conversations", "with any alarm"), *whole]] if whole else []
    rows += [[tool, *(each[tool] for each in by_tool)] for tool in (by_tool[0] if whole else ())]
    return Table("False alarms by conversation and by tool", ("", *columns), rows)
