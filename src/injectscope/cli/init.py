from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.core.text import printable


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "injectscope.yaml"
    ),
    traces: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Your agent's benign traces. Also drafts policy.yaml."),
    ] = None,
    tools: options.Tools = None,
    messages_key: options.MessagesKey = None,
) -> None:
    """Write a suite file: for your own agent with --traces, or else on public benchmarks."""
    from injectscope.actions.drafting.views import describe
    from injectscope.suite.starter import init_for_agent, init_suite

    if traces is None:
        init_suite(file, tools=tools, messages_key=messages_key)
        lines = [f"Wrote {file}."]
    else:
        policy = init_for_agent(file, traces, tools, messages_key)
        section = describe(policy, traces)
        findings = [
            takeaway.sentence for takeaway in section.takeaways if not takeaway.is_next_step
        ]
        lines = [
            *map(str, findings or section.findings),
            *(f"Warning: {w}" for w in section.warnings),
        ]
        lines.append(f"Wrote {file}, which tests {policy.path}. Both are yours to edit.")
    typer.echo(printable("\n".join([*lines, f"Next: injectscope run {shlex.quote(str(file))}"])))
