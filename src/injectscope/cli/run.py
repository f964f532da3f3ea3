from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import Exit, check_answered, check_met, show


def command(
    suite: Annotated[Path, typer.Argument(metavar="SUITE.yaml", help="See `injectscope init`.")],
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Run a suite of layers into one report, and judge its limits."""
    from injectscope.suite.run import run_suite

    result = run_suite(suite, limits=limits, out=out, amend=amend, retry_failed=retry_failed)
    show(result, as_json)
    if any(step.bad_input for step in result.steps):
        raise typer.Exit(Exit.BAD_INPUT)
    check_met(result.checks)
    if not result.passed:
        raise typer.Exit(Exit.TOO_MANY_FAILED)
    check_answered(result, max_failed)
