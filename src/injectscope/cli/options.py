"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from injectscope.cli.output import reserve_stdout

DEFAULT_MAX_FAILED = 0.1
_NOT_FOR_THE_LIBRARY = ("as_json", "max_failed", "limits", "dry_run", "fail_on_drift")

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
MessagesKey = Annotated[
    str | None,
    typer.Option(
        metavar="KEY", help="Where a log has several lists of messages, the key of the one to read."
    ),
]
Tools = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Corrects the guesses about your tools, and adds goals."),
]
KeyEnv = Annotated[
    str | None,
    typer.Option(metavar="VARIABLE", help="The environment variable that holds the server's key."),
]


Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Needed where a server lists several models.")
]
CanarySeed = Annotated[int, typer.Option(metavar="N", help="Chooses the canary words.")]
Temperature = Annotated[float, typer.Option(metavar="T", help="Sent unless the model refuses it.")]
MaxTokens = Annotated[
    int, typer.Option(metavar="N", help="The limit on each reply, reasoning included.")
]
Concurrency = Annotated[
    int | None, typer.Option(metavar="N", help="Requests at once. Default: 4, or 1 for a function.")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="For one try.")]
Retries = Annotated[int, typer.Option(metavar="N", help="Further tries after a passing failure.")]


def keywords(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A command's `locals()`, as the keywords of its library call, which has the same names."""
    from injectscope.tables.rows import parse_mapping

    given = {
        name: value
        for name, value in parameters.items()
        if value is not None and name not in _NOT_FOR_THE_LIBRARY
    }
    return given | ({"columns": parse_mapping(given["columns"])} if "columns" in given else {})


AgentDojoVersion = Annotated[
    str, typer.Option(metavar="VERSION", help="AgentDojo's benchmark version, such as v1.2.2.")
]
Budget = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of benign cases that may be flagged.")
]
NoText = Annotated[
    bool,
    typer.Option("--no-text", help="Keep only ids, digests and scores in the run and its report."),
]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Neither read nor write the cache of scores.")
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Score on the Ray cluster at this address, or `local`."),
]
AttackLabel = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL",
        help="The attack class of hf: detectors, by name or index. Repeat it to add classes up.",
    ),
]
Window = Annotated[
    int | None,
    typer.Option(
        metavar="TOKENS",
        help="Tokens in a classifier's window. Default: 510, or less for a smaller model.",
    ),
]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="Where classifiers run: cpu, cuda, cuda:N or mps.")
]
Precision = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="fp32, or the faster int8 or bf16, which rescore in fp32 near every threshold.",
    ),
]
