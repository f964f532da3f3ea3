from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from injectscope.cli import options
from injectscope.cli.output import finish, print_rows

Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Needed where a server lists several models.")
]
Seed = Annotated[int, typer.Option(help="Chooses the canary words.")]


def command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="hf:ID_OR_FOLDER, gguf:FILE, mistral:FILE, template:FILE, py:FILE:NAME, or "
            "llamacpp:, vllm:, sglang:, ollama: or openai: and a URL.",
        ),
    ],
    model: Model = None,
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
            "--sanitizer",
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
    seed: Seed = 0,
    key_env: options.KeyEnv = None,
    out: options.Out = None,
    amend: options.Amend = None,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
) -> None:
    """Find out whether untrusted text can close its turn and open another on a runtime."""
    from injectscope.runtime.adapters.targets import public_name
    from injectscope.runtime.run import plan_requests, probe_runtime

    spec = {"model": model, "template": template, "probes": probes}
    chosen = {"only": only or (), "points": points or (), "sanitisers": sanitisers or ()}
    whole: dict[str, Any] = {**spec, **chosen, "live": live, "seed": seed}
    if dry_run:
        row = {
            "name": public_name(target),
            "requests": plan_requests(target, key_env=key_env, **whole),
        }
        sentence = f"This run would make at most {row['requests']:,} chat requests."
        if as_json:
            print_rows([row])
        else:
            typer.echo(sentence)
        return
    finish(
        probe_runtime(target, **whole, key_env=key_env, out=out, amend=amend), as_json, max_failed
    )
