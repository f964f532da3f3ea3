"""Traces in the terminal: what was read, and one conversation."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.conversation import Call, Conversation, Output
from injectscope.core.text import listing, plural
from injectscope.report.section import Section, Table
from injectscope.traces.summary import TraceSummary


def describe(summary: TraceSummary) -> Section:
    rows = summary.rows()
    conversations, calls, outputs = (
        sum(row[key] for row in rows) for key in ("conversations", "calls", "outputs")
    )
    formats = [
        [row["name"], *(f"{row[key]:,}" for key in ("conversations", "calls", "outputs"))]
        for row in rows
    ]
    tools = [
        [tool["name"], row["name"], f"{tool['calls']:,}", f"{tool['outputs']:,}"]
        for row in rows
        for tool in row["tools"]
    ]
    no_calls = "No conversation has a tool call, so there is nothing to replay or to score."
    return Section(
        title="Traces",
        question="What do these traces hold?",
        findings=[
            f"Read {plural(conversations, 'conversation')} "
            f"({listing(row['name'] for row in rows)}), "
            f"with {plural(calls, 'tool call')} and {plural(outputs, 'output')}."
        ],
        blocks=[
            Table(
                "By format",
                ["Format", "Conversations", "Calls", "Outputs"],
                formats if rows[1:] else [],
            ),
            Table("By tool", ["Tool", "Format", "Calls", "Outputs"], tools),
        ],
        warnings=[*summary.warnings, *([] if calls else [no_calls])],
        advice=[
            "Check one with --show 1. Then find the paths that an attacker could take.\n"
            "  injectscope init --traces PATH"
        ],
    )


def passages(conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Each part of it as a heading and its whole text."""
    about = ", ".join(filter(None, (conversation.format, conversation.model)))
    yield f"{conversation.id} ({about})", ""
    if conversation.gaps:
        yield "not in the log", ", ".join(conversation.gaps)
    if conversation.instructions:
        yield "instructions", conversation.instructions
    if conversation.tools:
        yield "tools", ", ".join(tool.name for tool in conversation.tools)
    for entry in conversation.entries:
        if isinstance(entry, Call):
            yield f"call {entry.id}" + " (run by the provider)" * entry.hosted, str(entry.call)
        elif isinstance(entry, Output):
            yield f"{'error' if entry.error else 'output'} of {entry.tool}, {entry.id}", entry.text
        elif entry.text:
            yield entry.role.value, entry.text
