"""Printing a result on streams that fail clearly, and choosing the exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TextIO, cast

import typer

from injectscope.core.text import printable

if TYPE_CHECKING:
    from injectscope.report.result import Result
    from injectscope.suite.compare import Comparison
    from injectscope.suite.plan import Check


GivenLimits = Mapping[str, float | bool]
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


def print_rows(rows: list[dict[str, Any]], beside: Mapping[str, Any] | None = None) -> None:
    from injectscope.report.result import as_json_text

    _reserved.close()
    typer.echo(as_json_text(rows, beside))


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
        print_rows(comparison.rows(), comparison.beside_rows())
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
    from injectscope.suite.plan import Status

    if any(check.status is not Status.MET for check in checks):
        raise typer.Exit(Exit.LIMIT_NOT_MET)


def judge_limits(result: Result, as_json: bool, limits: GivenLimits, is_shown: bool = True) -> None:
    """Exit with status 1 unless the limit flags, and a suite's own limits, are all met.

    The verdict is printed, except where the result that `is_shown` already gave it.
    """
    from injectscope.report.terminal import print_sections
    from injectscope.suite.plan import Limits
    from injectscope.suite.result import SuiteResult, judge
    from injectscope.suite.views import describe_checks

    if not (limits or isinstance(result, SuiteResult)):
        return

    checks = judge(result, Limits.model_validate(limits))
    if limits or (checks and not is_shown):
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            print()
            print_sections([describe_checks(checks)])
    check_met(checks)


def finish(result: Result, as_json: bool, limits: GivenLimits, max_failed: float = 1.0) -> None:
    """Print the result, then exit with the first status that applies."""
    show(result, as_json)
    judge_limits(result, as_json, limits)
    check_answered(result, max_failed)


class OutputError(Exception):
    """Not an `OSError`, which rich and typer would each turn into status 1."""

    def __init__(self, error: OSError) -> None:
        super().__init__(f"standard output cannot be written: {error.strerror}.")
        self.reader_left = isinstance(error, BrokenPipeError)


class _CheckedStream:
    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results
        self._error: OSError | None = None
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        with self._checked():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._checked():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # typer would write to it directly, where the encoding is ASCII.
            raise AttributeError(name)
        return getattr(self._stream, name)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError), open(os.devnull, "w") as sink:  # noqa: PTH123
                os.dup2(sink.fileno(), self._stream.fileno())  # Python flushes again on exit.
            self._error = error
        if self._error and self._holds_results:  # Each time, since typer swallows the first.
            raise OutputError(self._error)


@contextmanager
def checked_streams() -> Iterator[None]:
    """Progress that cannot be written is dropped. Results that cannot raise `OutputError`."""
    out, err = _CheckedStream(sys.stdout, True), _CheckedStream(sys.stderr, False)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        try:
            yield
        finally:
            out.flush()
