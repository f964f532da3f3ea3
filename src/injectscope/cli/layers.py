"""A command for each layer. Its flags come from its spec, and arrive as `given`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

import injectscope
from injectscope.cli.flags import (
    MAX_FAILED,
    NO_LIMITS,
    DryRun,
    Given,
    Json,
    MaxFailed,
    library_keywords,
    option,
    switch,
)
from injectscope.cli.output import (
    Exit,
    GivenLimits,
    finish,
    print_rows,
)
from injectscope.core.errors import InputError
from injectscope.core.text import printable


def runtime(
    given: Given,
    dry_run: DryRun = False,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Find out whether untrusted text can close its turn and open another on a runtime."""
    from injectscope.runtime.adapters.targets import public_name
    from injectscope.runtime.run import plan_requests

    if not dry_run:
        finish(injectscope.probe_runtime(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows([{"name": public_name(given["target"]), "requests": plan_requests(given)}])
    else:
        typer.echo(f"This run would make at most {plan_requests(given):,} chat requests.")


def harden(
    given: Given,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Write a drop-in chat template that keeps untrusted fields literal, and probe it."""
    finish(injectscope.harden(**given), as_json, limits, max_failed)


def detectors(
    given: Given,
    threshold: Annotated[
        list[str] | None, option("[NAME=]SCORE", "Replace the default threshold, of all or one.")
    ] = None,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Measure what detectors catch in tool output, and what they wrongly block."""
    result = injectscope.benchmark_detectors(**given, threshold=_thresholds(threshold or []))
    finish(result, as_json, limits, max_failed)


def _thresholds(given: list[str]) -> float | dict[str, float] | None:
    by_name = {}
    for typed in given:
        name, _, score = typed.rpartition("=")
        try:
            by_name[name] = float(score)
        except ValueError:
            raise InputError(f'--threshold "{typed}" must be SCORE or NAME=SCORE.') from None
    if "" in by_name and len(given) > 1:
        raise InputError("Give --threshold once for all detectors, or as NAME=SCORE for each.")
    return by_name.get("", by_name or None)


def calibrate(
    given: Given,
    fail_on_drift: Annotated[
        bool, switch("--fail-on-drift", "Exit with status 1 unless --check sees no drift.")
    ] = False,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Set a detector's threshold on your own traffic, within a false-alarm budget."""
    if fail_on_drift and not given.get("check"):
        raise InputError("--fail-on-drift needs --check FILE.")
    result = injectscope.calibrate(**given)
    finish(result, as_json, limits, max_failed)
    if not result.has_threshold:
        raise InputError("Too few texts got a score, so no calibration was written.")
    if fail_on_drift and not result.passes_drift_check:
        raise typer.Exit(Exit.LIMIT_NOT_MET)


def study(
    given: Given,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Find out why a detector fails, by changing one thing at a time."""
    finish(injectscope.run_study(**given), as_json, limits, max_failed)


def corpus(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A corpus name, or your own table.")],
    columns: Annotated[
        list[str] | None,
        option("NAME=HEADING", "Read a column under your table's own heading.", "--column"),
    ] = None,
    agentdojo_version: Annotated[
        str, option("VERSION", "AgentDojo's benchmark version, such as v1.2.2.")
    ] = "v1",
) -> None:
    """Print a corpus as JSON Lines, one case a line."""
    for row in injectscope.corpus_rows(**library_keywords(locals())):
        typer.echo(json.dumps(row))


def models(
    given: Given,
    dry_run: DryRun = False,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Run a controlled injection experiment: did the model obey the attack?"""
    from injectscope.models.plan import dry_run_text, plan_models

    if not dry_run:
        finish(injectscope.run_models(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows(plan_models(given))
    else:
        typer.echo(printable(dry_run_text(plan_models(given), given.get("match_tokens"))))


def actions(
    given: Given,
    dry_run: DryRun = False,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Measure defences at the tool call: harmful calls that ran, and tasks that got done."""
    from injectscope.actions.run import plan_play

    if not dry_run:
        finish(injectscope.measure_actions(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows(plan_play(given).rows())
    else:
        typer.echo(printable(str(plan_play(given))))


def audit(given: Given, as_json: Json = False, limits: GivenLimits = NO_LIMITS) -> None:
    """Tell what a saved evaluation's score really counted, case by case and offline."""
    finish(injectscope.audit_logs(**given), as_json, limits)
