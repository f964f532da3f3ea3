"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli.output import reserve_stdout

DEFAULT_MAX_FAILED = 0.1

Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="The run folder; the same command resumes in it. Default: a new one under runs/.",
    ),
]
Amend = Annotated[
    str | None,
    typer.Option(
        metavar="REASON", help="Continue the run in --out with a changed spec, and record why."
    ),
]
RetryFailed = Annotated[
    bool,
    typer.Option("--retry-failed", help="Try the cases that got no answer again."),
]
Json = Annotated[
    bool,
    typer.Option("--json", callback=reserve_stdout, help="Print one JSON object and no more."),
]
MaxFailed = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="Exit with status 3 when more than this share of attempts got no answer.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="NAME=HEADING", help="Read a column under your table's own heading."
    ),
]
KeyEnv = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="The environment variable that holds the server's key."),
]
