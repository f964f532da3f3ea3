from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import check_answered, name_report, show_comparison


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="TARGET", help="Send the requests here instead."),
    ] = None,
    key_env: options.KeyEnv = None,
    out: options.Out = None,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
) -> None:
    """Send a runtime or harden run's stored requests again, and compare the two runs."""
    from injectscope.suite.rerun import rerun

    comparison = rerun(run, target=target, key_env=key_env, out=out)
    show_comparison(comparison, as_json)
    name_report(comparison.after, as_json)
    check_answered(comparison.after, max_failed)
