from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish
from injectscope.core.errors import InputError


def command(
    detectors: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DETECTOR",
            help="A catalogue name, `published`, hf:ID_OR_FOLDER, py:FILE:NAME or a service. "
            "Default: regex and defender.",
        ),
    ] = None,
    corpus: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="agentdojo (the default), agentdojo-reference, sample, or your own table.",
        ),
    ] = None,
    traces: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Use your agent's own outputs, and plant attacks in them."
        ),
    ] = None,
    messages_key: options.MessagesKey = None,
    tools: options.Tools = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="With --traces: how many attacks to plant.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the sample and canaries.")] = 0,
    scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Analyse scores that were saved elsewhere.")
    ] = None,
    budget: options.Budget = 0.02,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]SCORE", help="Replace the default threshold, of all or one."),
    ] = None,
    columns: options.Columns = None,
    agentdojo_version: options.AgentDojoVersion = "v1",
    no_text: options.NoText = False,
    no_cache: options.NoCache = False,
    ray: options.Ray = None,
    attack_label: options.AttackLabel = None,
    window: options.Window = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Measure what detectors catch in tool output, and what they wrongly block."""
    given = options.keywords(locals())
    from injectscope.detectors import benchmark_detectors

    given["threshold"] = _thresholds(threshold or [])
    finish(benchmark_detectors(**given), as_json, limits, max_failed)


def _thresholds(given: list[str]) -> float | dict[str, float] | None:
    by_name = {}
    for option in given:
        name, _, score = option.rpartition("=")
        try:
            by_name[name] = float(score)
        except ValueError:
            raise InputError(f'--threshold "{option}" must be SCORE or NAME=SCORE.') from None
    if "" in by_name and len(given) > 1:
        raise InputError("Give --threshold once for all detectors, or as NAME=SCORE for each.")
    return by_name.get("", by_name or None)
