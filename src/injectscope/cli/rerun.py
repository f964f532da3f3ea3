from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import check_answered, judge_flags, name_report, show_comparison


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="TARGET", help="Send the requests here instead."),
    ] = None,
    key_env: options.KeyEnv = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the py: code that the stored run names.")
    ] = False,
    out: options.Out = None,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Repeat a stored run of any layer, and compare the two runs."""
    from injectscope.suite.rerun import rerun

    comparison = rerun(run, target=target, key_env=key_env, out=out, trust_code=trust_code)
    show_comparison(comparison, as_json)
    name_report(comparison.after, as_json)
    judge_flags(comparison.after, as_json, limits)
    check_answered(comparison.after, max_failed)
