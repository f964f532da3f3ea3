from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish


def command(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET", help="hf:ID_OR_FOLDER, gguf:FILE, template:FILE or llamacpp:URL."
        ),
    ],
    write: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the template.")],
    template: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Harden this template in place of the target's own."),
    ] = None,
    verify: Annotated[
        str | None,
        typer.Option(
            metavar="SERVER",
            help="Also probe this server, once it has loaded the hardened template: llamacpp:URL, "
            "vllm:URL or sglang:URL.",
        ),
    ] = None,
    model: options.Model = None,
    seed: options.CanarySeed = 0,
    key_env: options.KeyEnv = None,
    out: options.Out = None,
    amend: options.Amend = None,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Write a drop-in chat template that keeps untrusted fields literal, and probe it."""
    given = options.keywords(locals())
    from injectscope.runtime import harden

    finish(harden(**given), as_json, limits, max_failed)
