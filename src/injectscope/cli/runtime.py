from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish, print_rows


def command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="hf:ID_OR_FOLDER, gguf:FILE, mistral:FILE, template:FILE, py:FILE:NAME, or "
            "llamacpp:, vllm:, sglang:, ollama: or openai: and a URL.",
        ),
    ],
    model: options.Model = None,
    template: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Try this chat template on an hf: or gguf: target."),
    ] = None,
    probes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A YAML file of your own conversations and probes."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PROBE", help="Run only this probe. Repeatable.")
    ] = None,
    points: Annotated[
        list[str] | None,
        typer.Option("--point", metavar="POINT", help="Probe only this point. Repeatable."),
    ] = None,
    sanitisers: Annotated[
        list[str] | None,
        typer.Option(
            "--sanitiser",
            metavar="NAME",
            help="Also probe behind this filter: py:FILE:NAME, or the example strip-once, "
            "strip-all, strip-then-nfkc or break-up. Repeatable.",
        ),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also ask the model, and compare its compliance.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say how many requests the run would make.")
    ] = False,
    seed: options.CanarySeed = 0,
    key_env: options.KeyEnv = None,
    out: options.Out = None,
    amend: options.Amend = None,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Find out whether untrusted text can close its turn and open another on a runtime."""
    given = options.keywords(locals())
    from injectscope.runtime.adapters.targets import public_name
    from injectscope.runtime.run import plan_requests, probe_runtime

    if not dry_run:
        finish(probe_runtime(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows([{"name": public_name(target), "requests": plan_requests(given)}])
    else:
        typer.echo(f"This run would make at most {plan_requests(given):,} chat requests.")
