"""The commands that read an agent's traces and draft its policy."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli.flags import (
    Json,
    Mcp,
    MessagesKey,
    Schemas,
    Tools,
    option,
)
from injectscope.cli.output import (
    complain,
    print_rows,
)
from injectscope.core.errors import InputError
from injectscope.core.files import user_path
from injectscope.core.text import printable


def traces(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Your agent's logs: files or folders.")
    ],
    messages_key: MessagesKey = None,
    show: Annotated[
        str | None, option("ID|N", "Print one conversation, by its id or its number.")
    ] = None,
    write: Annotated[
        str | None, option("FILE", "Also save every conversation here, as JSON Lines.")
    ] = None,
    as_json: Json = False,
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


def policy(
    write: Annotated[
        str,
        option(
            "FILE",
            "Where the policy goes. One that exists is never changed: it is judged on the "
            "traces instead.",
        ),
    ],
    traces: Annotated[
        str | None, option("PATH", "Your agent's benign conversations: a file or folder.")
    ] = None,
    schemas: Schemas = None,
    mcp: Mcp = None,
    strictness: Annotated[
        str, option("strict|balanced|lenient", "How readily traces earn an exception.")
    ] = "balanced",
    tools: Tools = None,
    suite: Annotated[
        list[str] | None, option("NAME", "Only the conversations labelled with this suite.")
    ] = None,
    report: Annotated[
        str | None, option("FILE", "The HTML report. Default: beside the policy.")
    ] = None,
    seed: Annotated[int, option("N", "Chooses the folds and attacks.")] = 0,
    messages_key: MessagesKey = None,
    as_json: Json = False,
) -> None:
    """Draft a policy from your agent's tools or traces, and measure it on unseen traces."""
    from injectscope.actions.drafting.run import DraftedPolicy, draft_policy
    from injectscope.actions.drafting.views import describe
    from injectscope.report.page import write_page
    from injectscope.report.terminal import print_sections

    page = _report_path(write, report)
    result = draft_policy(
        traces,
        write,
        schemas=schemas,
        mcp=mcp,
        strictness=strictness,
        tools=tools,
        suite=suite or (),
        seed=seed,
        messages_key=messages_key,
    )
    given = [("--traces", traces), ("--tools", tools), ("--messages-key", messages_key)]
    given += (("--suite", name) for name in suite or ())
    if not traces or not isinstance(result, DraftedPolicy):
        given += [("--schemas", schemas), ("--mcp", mcp)]
    section = describe(result, [word for flag, value in given if value for word in (flag, value)])
    if as_json:
        for warning in section.warnings:
            complain(f"Warning: {warning}")
        print_rows(result.rows())
    else:
        print_sections([section])
    if isinstance(result, DraftedPolicy):
        write_page(page, [(section, None)])
        typer.echo(printable(f"\nWritten: {write}\nReport: {page}"), err=as_json)


def _report_path(write: str, report: str | None) -> Path:
    if not (policy := user_path(write)).name or policy.is_dir():
        raise InputError(f'--write needs the name of a file, and "{write}" is a folder.')
    page = user_path(report) if report else policy.with_name(f"{policy.stem}.report.html")
    if page.suffix.lower() not in (".html", ".htm") or page.resolve() == policy.resolve():
        raise InputError("--report needs a file of its own that ends in .html.")
    return page
