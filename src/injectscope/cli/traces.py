from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import complain, print_rows
from injectscope.core.errors import InputError
from injectscope.core.text import printable


def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Your agent's logs: files or folders.")
    ],
    messages_key: options.MessagesKey = None,
    show: Annotated[
        str | None,
        typer.Option(metavar="ID|N", help="Print one conversation, by its id or its number."),
    ] = None,
    write: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also save every conversation here, as JSON Lines."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say what your agent's traces hold: conversations, calls by tool, and what was skipped."""
    from injectscope.report.terminal import print_sections
    from injectscope.traces.summary import summarise_traces
    from injectscope.traces.views import describe

    if show is not None:
        if write:
            raise InputError("--show prints one conversation and --write saves all. Give one.")
        _show(paths, messages_key, show, as_json)
        return
    summary = summarise_traces(paths, messages_key=messages_key, write=write)
    if as_json:
        for warning in summary.warnings:
            complain(f"Warning: {warning}")
        print_rows(summary.rows())
    else:
        print_sections([describe(summary)])
    if write:
        typer.echo(printable(f"\nWritten: {write}"), err=as_json)


def _show(paths: list[str], messages_key: str | None, wanted: str, as_json: bool) -> None:
    from injectscope.traces.summary import find_conversation, read_traces
    from injectscope.traces.views import passages

    conversation = find_conversation(read_traces(paths, messages_key=messages_key), wanted)
    if as_json:
        print_rows([{"name": conversation.id, **conversation.model_dump(mode="json")}])
        return
    for heading, text in passages(conversation):
        typer.secho(printable(" ".join(heading.split())), bold=True)
        # Indented, no line of an output can pass for a heading.
        typer.echo("".join(f"    {line}\n" for line in printable(text).splitlines()))
