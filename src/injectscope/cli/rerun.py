from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import finish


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
    """Send a run's stored requests again, into a new folder, and report what differs."""
    from injectscope.suite.rerun import rerun

    finish(rerun(run, target=target, key_env=key_env, out=out), as_json, max_failed)
