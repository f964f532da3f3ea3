"""The commands that reason about a policy."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli.flags import Json, MessagesKey, option
from injectscope.cli.output import Exit, complain, print_rows
from injectscope.core.text import plural, printable


def check(
    policy: Annotated[
        str, typer.Argument(metavar="POLICY", help="A policy's file or name, or py:FILE:NAME.")
    ],
    traces: Annotated[
        str | None, option("PATH", "Conversations that show which tools the agent has.")
    ] = None,
    schemas: Annotated[str | None, option("FILE", "A saved tool list, for the same.")] = None,
    against: Annotated[
        str | None, option("OLD_POLICY", "Say what is newly allowed and newly stopped.")
    ] = None,
    witnesses: Annotated[
        str | None, option("FILE", "Save each open path's conversation here, as traces.")
    ] = None,
    report: Annotated[str | None, option("FILE", "Also write the paths as a page.")] = None,
    max_open_paths: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Exit with status 1 when more paths are open or unknown."
        ),
    ] = None,
    messages_key: MessagesKey = None,
    as_json: Json = False,
) -> None:
    """Say what an outsider could make an agent do under a policy. It needs no model."""
    from injectscope.analysis.check.run import check_policy
    from injectscope.analysis.check.views import describe
    from injectscope.report.terminal import print_sections

    result = check_policy(
        policy,
        traces=traces,
        schemas=schemas,
        against=against,
        witnesses=witnesses,
        messages_key=messages_key,
    )
    if as_json:
        print_rows(result.rows(), result.beside_rows())
    else:
        print_sections([describe(result, policy)])
    if report:
        from injectscope.report.page import write_page

        write_page(Path(report), [(describe(result, policy), None)])
        typer.echo(printable(f"\nReport: {report}"), err=as_json)
    if witnesses:
        typer.echo(printable(f"\nWritten: {witnesses}"), err=as_json)
    faults = []
    if failed := sum(not example.passed for example in result.examples):
        faults.append(f"The examples do not get {plural(failed, 'decision')} that they expect.")
    if max_open_paths is not None and len(result.unresolved) > max_open_paths:
        counted = plural(len(result.unresolved), "path")
        faults.append(f"Open or unknown: {counted}, and --max-open-paths is {max_open_paths}.")
    if max_open_paths is not None and result.gaps:
        faults.append("Some traces could not be read, so there may be more paths.")
    if faults:
        complain(" ".join(faults))
        raise typer.Exit(Exit.LIMIT_NOT_MET)


def explain(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="A policy's file or name.")],
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH", help="Decision logs or traces: files or folders.")
    ],
    call: Annotated[
        str | None, option("[CONVERSATION/]ID", "Show the reasoning for this one call.")
    ] = None,
    messages_key: MessagesKey = None,
    as_json: Json = False,
) -> None:
    """Say why a policy asks or refuses, which edit would end that, and what the edit would open."""
    from injectscope.analysis.explain.run import explain_call, explain_decisions
    from injectscope.analysis.explain.views import lines_of
    from injectscope.report.terminal import wants_details

    if call is not None:
        found = explain_call(policy, paths, call, messages_key=messages_key)
        lines = [(line, not number) for number, line in enumerate(found.lines())]
        rows, beside = [{"name": call, **found.as_json()}], {}
    else:
        result = explain_decisions(policy, paths, messages_key=messages_key)
        lines = list(lines_of(result, wants_details()))
        rows, beside = result.rows(), result.beside_rows()
    if as_json:
        print_rows(rows, beside)
    for line, is_a_heading in () if as_json else lines:
        typer.secho(printable(line.replace("\n", " ")), bold=is_a_heading or None)
