from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import finish


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    as_json: options.Json = False,
) -> None:
    """Rebuild a run's summary and report from its stored attempts, offline."""
    from injectscope.suite.layers import rebuild_report

    finish(rebuild_report(run), as_json)
