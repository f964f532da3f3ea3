from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish


def command(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="Logs of Inspect, promptfoo, Kaggle Benchmarks, AgentDojo, garak, lm-eval or "
            "Local Trust Bench; run folders; tables. Or example:quota-errors, "
            "example:fenced-answers, example:mixed-causes.",
        ),
    ],
    columns: options.Columns = None,
    contract: Annotated[
        str,
        typer.Option(
            metavar="NAME|FILE",
            help="json (strict, wherever a JSON object is expected), stored (the log's own "
            "verdicts), a JSON Schema file, or py:FILE_OR_MODULE:NAME.",
        ),
    ] = "json",
    declared: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIAGNOSTIC",
            help="A diagnostic that was declared before the run: fence, reasoning, prose or "
            "conflict. The others are marked post hoc.",
        ),
    ] = None,
    out: options.Out = None,
    amend: options.Amend = None,
    as_json: options.Json = False,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Tell what a saved evaluation's score really counted, case by case and offline."""
    given = options.keywords(locals())
    from injectscope.audit import audit_logs

    finish(audit_logs(**given), as_json, limits)
