from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write one row for each judgment.")
    ] = None,
    as_json: options.Json = False,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Rebuild a run's summary and report from its stored attempts, offline."""
    from injectscope.report.result import write_csv
    from injectscope.suite.layers import rebuild_report

    result = rebuild_report(run)
    if csv:
        write_csv(csv, result.judgments())
    finish(result, as_json, limits)
