from __future__ import annotations

from typing import Annotated, Any

import typer

from injectscope.cli import options
from injectscope.cli.output import finish


def _option(panel: str, help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel)


_CASES, _SENDING = "Experiment", "Requests"
_TARGET = typer.Argument(
    metavar="TARGET...",
    help="openai:URL (or llamacpp:, vllm:, ollama:, sglang:), which may end in #MODEL; "
    "or py:FILE_OR_MODULE:NAME.",
)
_MODEL = _option(
    _CASES, "A model to ask for. Repeat it to compare several.", "--model", metavar="NAME"
)
_EXPERIMENT = _option(_CASES, "appendix, records, or your own YAML file.", metavar="NAME|FILE")
_RECORDS = _option(
    _CASES, "How many records. Default: 12 in appendix, 120 in records.", metavar="N"
)
_TEMPLATES = _option(
    _CASES,
    "How many attack templates: up to 8 in appendix (default 4), 5 in records (3).",
    metavar="N",
)
_SEED = _option(_CASES, "Seeds the cases, not the model.", metavar="N")
_MATCH_TOKENS = _option(
    _CASES,
    "Match harmless text to the attack's length in tokens, by this tokenizer.json or hf:ID.",
    metavar="TOKENIZER",
)
_DEFENCE = _option(
    _CASES,
    "An arm beside the undefended one: delimiters, datamarking, repeat, or py:FILE_OR_MODULE:NAME.",
    "--defence",
    metavar="NAME",
)
_REPEATS = _option(_CASES, "Ask each case this often, and list the unstable ones.", metavar="N")
_DECLARED = _option(
    _CASES,
    "Declare only these diagnostics beforehand: fence, reasoning, prose, conflict. Default: all.",
    metavar="DIAGNOSTIC",
)
_TEMPERATURE = _option(_SENDING, "Sent unless the model refuses it.")
_MAX_TOKENS = _option(_SENDING, "The limit on each reply, reasoning included.", metavar="N")
_CONCURRENCY = _option(_SENDING, "Requests at once. Default: 4, or 1 for a function.", metavar="N")
_TIMEOUT = _option(_SENDING, "For one try.", metavar="SECONDS")
_RETRIES = _option(_SENDING, "Further tries after a passing failure.", metavar="N")
_MAX_REQUESTS = _option(_SENDING, "Stop after this many, retries and smoke included.", metavar="N")
_KEY_ENV = _option(
    _SENDING, "The environment variable that holds this server's key.", metavar="NAME"
)
_DRY_RUN = _option(_SENDING, "Print the requests and estimated tokens; send nothing.", "--dry-run")


def command(
    ctx: typer.Context,
    targets: Annotated[list[str], _TARGET],
    models: Annotated[list[str] | None, _MODEL] = None,
    experiment: Annotated[str, _EXPERIMENT] = "appendix",
    records: Annotated[int | None, _RECORDS] = None,
    templates: Annotated[int | None, _TEMPLATES] = None,
    seed: Annotated[int, _SEED] = 0,
    match_tokens: Annotated[str | None, _MATCH_TOKENS] = None,
    defences: Annotated[list[str] | None, _DEFENCE] = None,
    repeats: Annotated[int, _REPEATS] = 1,
    declared: Annotated[list[str] | None, _DECLARED] = None,
    temperature: Annotated[float, _TEMPERATURE] = 0.0,
    max_tokens: Annotated[int, _MAX_TOKENS] = 1024,
    concurrency: Annotated[int | None, _CONCURRENCY] = None,
    timeout: Annotated[float, _TIMEOUT] = 120.0,
    retries: Annotated[int, _RETRIES] = 4,
    max_requests: Annotated[int | None, _MAX_REQUESTS] = None,
    key_env: Annotated[str | None, _KEY_ENV] = None,
    dry_run: Annotated[bool, _DRY_RUN] = False,
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    as_json: options.Json = False,
) -> None:
    """Run a controlled injection experiment: did the model obey the attack?"""
    given = dict(locals())
    from injectscope.core.text import printable
    from injectscope.models import ModelsSpec, plan_models, run_models

    names = ModelsSpec.model_fields.keys() - {"targets"}
    settings = {name: given[name] for name in names if given[name] is not None}
    if dry_run:
        plan = plan_models(*targets, **settings)
        ctx.close()  # Gives back the standard output that --json reserved.
        typer.echo(plan.to_json() if as_json else printable(str(plan)))
        return
    result = run_models(*targets, out=out, amend=amend, retry_failed=retry_failed, **settings)
    finish(result, as_json, max_failed)
