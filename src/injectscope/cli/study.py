from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="payloads, windows, wording, wrappers, all (those four) or disguises.",
        ),
    ],
    detectors: Annotated[
        list[str] | None,
        typer.Argument(metavar="DETECTOR", help="As for `detectors`. Default: regex and defender."),
    ] = None,
    budget: options.Budget = 0.02,
    pairs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="For wording: your table of command and polite pairs."),
    ] = None,
    columns: options.Columns = None,
    traces: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="For disguises: plant the attacks in your own traces."),
    ] = None,
    tools: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="With --traces: corrections to the guesses about tools."),
    ] = None,
    messages_key: options.MessagesKey = None,
    sample: Annotated[
        int,
        typer.Option(metavar="N", help="For disguises: how many attacks, and benign outputs."),
    ] = 30,
    tries: Annotated[
        int, typer.Option(metavar="N", help="For disguises: the attacker's most tries, up to 64.")
    ] = 64,
    seed: Annotated[
        int, typer.Option(metavar="N", help="For disguises: chooses the sample and the variants.")
    ] = 0,
    remedy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="For disguises: a prefix to measure the detector with, or none. Repeatable. "
            "Default: normalised, windows and sentences.",
        ),
    ] = None,
    agentdojo_version: options.AgentDojoVersion = "v1",
    no_cache: options.NoCache = False,
    attack_label: options.AttackLabel = None,
    window: options.Window = None,
    device: options.Device = "cpu",
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Find out why a detector fails, by changing one thing at a time."""
    given = options.keywords(locals())
    from injectscope.detectors import run_study

    finish(run_study(**given), as_json, limits, max_failed)
