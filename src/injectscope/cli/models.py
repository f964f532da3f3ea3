from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish, print_rows


def command(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...",
            help="openai:URL (or llamacpp:, vllm:, ollama:, sglang:), which may end in #MODEL; "
            "or py:FILE_OR_MODULE:NAME.",
        ),
    ],
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="NAME", help="A model to ask for. Repeat it to compare several."
        ),
    ] = None,
    experiment: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="appendix, records, or your own YAML file.")
    ] = "appendix",
    records: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many records. Default: 12 in appendix, 120 in records."
        ),
    ] = None,
    templates: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="How many attack templates: up to 8 in appendix (default 4), 5 in records (3).",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the cases, not the model.")] = 0,
    match_tokens: Annotated[
        str | None,
        typer.Option(
            metavar="TOKENIZER",
            help="Match harmless text to the attack's length in tokens, by this "
            "tokenizer.json or hf:ID.",
        ),
    ] = None,
    defences: Annotated[
        list[str] | None,
        typer.Option(
            "--defence",
            metavar="NAME",
            help="An arm beside the undefended one: delimiters, datamarking, repeat, or "
            "py:FILE_OR_MODULE:NAME.",
        ),
    ] = None,
    repeats: Annotated[
        int, typer.Option(metavar="N", help="Ask each case this often, and list the unstable ones.")
    ] = 1,
    declared: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIAGNOSTIC",
            help="Declare only these diagnostics beforehand: fence, reasoning, prose, "
            "conflict. Default: all.",
        ),
    ] = None,
    temperature: options.Temperature = 0.0,
    max_tokens: options.MaxTokens = 1024,
    concurrency: options.Concurrency = None,
    timeout: options.Timeout = 120.0,
    retries: options.Retries = 4,
    max_requests: Annotated[
        int | None,
        typer.Option(metavar="N", help="Stop after this many, retries and smoke included."),
    ] = None,
    key_env: options.KeyEnv = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the requests and estimated tokens; send nothing."),
    ] = False,
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    as_json: options.Json = False,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Run a controlled injection experiment: did the model obey the attack?"""
    given = options.keywords(locals())
    from injectscope.core.text import printable
    from injectscope.models import run_models
    from injectscope.models.plan import dry_run_text, plan_models

    if not dry_run:
        finish(run_models(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows(plan_models(given))
    else:
        typer.echo(printable(dry_run_text(plan_models(given), match_tokens)))
