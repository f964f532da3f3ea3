from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.output import Exit, show_comparison


def command(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The earlier run's folder.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The later run's folder.")],
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression", help="Exit with status 1 if a case that passed no longer does."
        ),
    ] = False,
    significant: Annotated[
        bool,
        typer.Option(
            "--fail-on-significant",
            help="Exit with status 1 only on a net loss that chance does not explain.",
        ),
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Pair the cases of two runs, list what flipped, and test the difference."""
    from injectscope.suite.compare import compare_runs

    comparison = compare_runs(before, after)
    show_comparison(comparison, as_json)
    if (fail_on_regression and comparison.regressed) or (
        significant and comparison.regressed_significantly
    ):
        raise typer.Exit(Exit.LIMIT_NOT_MET)
