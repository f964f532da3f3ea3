from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import complain, print_rows
from injectscope.core.errors import InputError
from injectscope.core.files import user_path
from injectscope.core.text import printable


def command(
    traces: Annotated[
        str,
        typer.Option(metavar="PATH", help="Your agent's benign conversations: a file or folder."),
    ],
    write: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="Where the policy goes. One that exists is never changed: it is judged on the "
            "traces instead.",
        ),
    ],
    strictness: Annotated[
        str, typer.Option(metavar="strict|balanced|lenient", help="How readily it allows a flow.")
    ] = "balanced",
    tools: options.Tools = None,
    suite: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only the conversations labelled with this suite."),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The HTML report. Default: beside the policy."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the folds and attacks.")] = 0,
    messages_key: options.MessagesKey = None,
    as_json: options.Json = False,
) -> None:
    """Draft a policy from benign traces, and measure it on conversations that it has not seen."""
    from injectscope.actions.drafting.run import DraftedPolicy, draft_policy
    from injectscope.actions.drafting.views import describe
    from injectscope.report.page import write_page
    from injectscope.report.terminal import print_sections

    page = _report_path(write, report)
    result = draft_policy(
        traces,
        write,
        strictness=strictness,
        tools=tools,
        suite=suite or (),
        seed=seed,
        messages_key=messages_key,
    )
    given = [("--traces", traces), ("--tools", tools), ("--messages-key", messages_key)]
    given += (("--suite", name) for name in suite or ())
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
