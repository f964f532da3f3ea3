"""Printing a result and choosing the exit status."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import typer

from injectscope.cli.limit_flags import GivenLimits
from injectscope.core.text import printable

if TYPE_CHECKING:
    from injectscope.report.result import Result
    from injectscope.suite.compare import Comparison
    from injectscope.suite.limits import Check


_reserved = ExitStack()


class Exit(IntEnum):
    LIMIT_NOT_MET = 1
    BAD_INPUT = 2
    TOO_MANY_FAILED = 3
    CRASHED = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def reserve_stdout(ctx: typer.Context, as_json: bool) -> bool:
    """Under --json, send whatever a library or the user's own code prints to standard error."""
    if as_json:
        ctx.with_resource(_reserved)
        _reserved.enter_context(redirect_stdout(sys.stderr))
    return as_json


def complain(message: str) -> None:
    typer.echo(printable(message), err=True)


def print_rows(rows: list[dict[str, Any]]) -> None:
    from injectscope.report.result import as_json_text

    _reserved.close()
    typer.echo(as_json_text(rows))


def show(result: Result, as_json: bool) -> None:
    from injectscope.report.terminal import print_sections

    if as_json:
        print_rows(result.rows())
    else:
        print_sections([section for section, _ in result.page()])
    name_report(result, as_json)


def show_comparison(comparison: Comparison, as_json: bool) -> None:
    from injectscope.report.terminal import print_sections

    if as_json:
        print_rows(comparison.rows())
    else:
        print_sections([comparison.describe()])


def name_report(result: Result, as_json: bool) -> None:
    typer.echo(printable(f"\nReport: {result.report}"), err=as_json)


def check_answered(result: Result, max_failed: float) -> None:
    failed = result.unanswered
    if failed.value is not None and failed.value > max_failed:
        complain(
            f"{failed.counts_text} attempts got no answer, which is more than "
            f"--max-failed {max_failed:g} allows."
        )
        raise typer.Exit(Exit.TOO_MANY_FAILED)


def check_met(checks: Sequence[Check]) -> None:
    from injectscope.suite.limits import Status

    if any(check.status is not Status.MET for check in checks):
        raise typer.Exit(Exit.LIMIT_NOT_MET)


def judge_flags(result: Result, as_json: bool, limits: GivenLimits) -> None:
    """Print the verdict on the limit flags, and exit with status 1 unless each is met."""
    if not limits:
        return
    from injectscope.report.terminal import print_sections
    from injectscope.suite.limits import Limits
    from injectscope.suite.result import judge
    from injectscope.suite.views import describe_checks

    checks = judge(result, Limits.model_validate(limits))
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        print()
        print_sections([describe_checks(checks)])
    check_met(checks)


def finish(result: Result, as_json: bool, limits: GivenLimits, max_failed: float = 1.0) -> None:
    """Print the result, then exit with the first status that applies."""
    show(result, as_json)
    judge_flags(result, as_json, limits)
    check_answered(result, max_failed)
