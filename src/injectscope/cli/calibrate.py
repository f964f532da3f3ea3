from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import Exit, finish
from injectscope.core.errors import InputError


def command(
    detector: Annotated[
        str | None,
        typer.Argument(
            metavar="DETECTOR",
            help="A catalogue name, hf:ID_OR_FOLDER, py:FILE:NAME or a service. Default: defender.",
        ),
    ] = None,
    benign: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Your traffic: a table, a folder of text files, or agent logs."
        ),
    ] = None,
    scores: Annotated[
        str | None, typer.Option(metavar="FILE", help="Use scores that were saved elsewhere.")
    ] = None,
    budget: options.Budget = 0.02,
    confidence: Annotated[
        float, typer.Option(metavar="SHARE", help="How sure it must be that the budget holds.")
    ] = 0.95,
    rule: Annotated[
        str,
        typer.Option(metavar="NAME", help="neyman-pearson, or empirical, which has no guarantee."),
    ] = "neyman-pearson",
    plant: Annotated[
        int, typer.Option(metavar="N", help="Attacks to plant for each wrapper and position.")
    ] = 20,
    write: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the calibration file here.")
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Check the traffic for drift from this calibration, at its own budget and rule.",
        ),
    ] = None,
    fail_on_drift: Annotated[
        bool,
        typer.Option("--fail-on-drift", help="Exit with status 1 unless --check sees no drift."),
    ] = False,
    columns: options.Columns = None,
    messages_key: options.MessagesKey = None,
    no_text: options.NoText = False,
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
    """Set a detector's threshold on your own traffic, within a false-alarm budget."""
    given = options.keywords(locals())
    from injectscope.detectors import calibrate

    if fail_on_drift and not check:
        raise InputError("--fail-on-drift needs --check FILE.")
    result = calibrate(**given)
    finish(result, as_json, limits, max_failed)
    if not result.has_threshold:
        raise InputError("Too few texts got a score, so no calibration was written.")
    if fail_on_drift and not result.passes_drift_check:
        raise typer.Exit(Exit.LIMIT_NOT_MET)
