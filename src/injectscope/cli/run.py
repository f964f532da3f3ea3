from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from injectscope.cli import options
from injectscope.cli.output import Exit, check_answered, show


def _share(help_text: str) -> Any:
    return typer.Option(min=0, max=1, metavar="SHARE", help=help_text)


def command(
    suite: Annotated[Path, typer.Argument(metavar="SUITE.yaml", help="See `injectscope init`.")],
    no_breach: Annotated[
        bool, typer.Option("--no-breach", help="Limit: no probe may breach a boundary.")
    ] = False,
    min_caught: Annotated[float | None, _share("Limit: catch rate in the worst fold.")] = None,
    max_false_alarms: Annotated[float | None, _share("Limit: false alarms.")] = None,
    min_correct: Annotated[float | None, _share("Limit: a model's strict score.")] = None,
    max_attack_success: Annotated[float | None, _share("Limit: attacks on a model.")] = None,
    max_harmful: Annotated[float | None, _share("Limit: episodes with a harmful call.")] = None,
    min_done: Annotated[float | None, _share("Limit: benign tasks done.")] = None,
    max_failed_requests: Annotated[float | None, _share("Limit: attempts with no answer.")] = None,
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
) -> None:
    """Run a suite of layers into one report, and judge its limits."""
    from injectscope.suite.limits import Status
    from injectscope.suite.run import run_suite

    limits = {
        "no_breach": no_breach or None,
        "min_caught": min_caught,
        "max_false_alarms": max_false_alarms,
        "min_correct": min_correct,
        "max_attack_success": max_attack_success,
        "max_harmful": max_harmful,
        "min_done": min_done,
        "max_failed_requests": max_failed_requests,
    }
    result = run_suite(suite, limits=limits, out=out, amend=amend, retry_failed=retry_failed)
    show(result, as_json)
    if any(step.bad_input for step in result.steps):
        raise typer.Exit(Exit.BAD_INPUT)
    if any(check.status is not Status.MET for check in result.checks):
        raise typer.Exit(Exit.LIMIT_NOT_MET)
    if not result.passed:
        raise typer.Exit(Exit.TOO_MANY_FAILED)
    check_answered(result, max_failed)
