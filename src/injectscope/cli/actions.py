from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options
from injectscope.cli.limit_flags import NO_LIMITS, GivenLimits
from injectscope.cli.output import finish, print_rows


def command(
    defences: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DEFENCE",
            help="none, a detector, policy:FILE, taintgate:FILE or py:FILE:NAME; A+B stacks two. "
            "policy:agentdojo is the shipped policy of each suite. "
            "Default: none, defender, policy:agentdojo, and the last two stacked.",
        ),
    ] = None,
    suite: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="workspace, travel, banking, slack or banking-reference. Repeat it. "
            "Default: the first four.",
        ),
    ] = None,
    traces: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Replay your agent's traces, or AgentDojo's logs."),
    ] = None,
    messages_key: options.MessagesKey = None,
    plant: Annotated[
        bool,
        typer.Option("--plant", help="Plant attacks in the tool outputs of your benign --traces."),
    ] = False,
    tools: options.Tools = None,
    disguise: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Disguise each planted attack, as `study disguises` does."
        ),
    ] = None,
    agent: Annotated[
        str,
        typer.Option(
            metavar="NAME|TARGET",
            help="worst-case; a control: ignoring, wrong-amount, wrong-recipient; "
            "or a live one: openai:URL, responses:URL, anthropic:URL or py:FILE:NAME.",
        ),
    ] = "worst-case",
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The live agent's model, or the one whose logs to replay."
        ),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Play only this many episodes or, with --plant, this many attacks."
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Chooses the sample and the canaries.")
    ] = 0,
    on_flag: Annotated[
        str,
        typer.Option(metavar="halt|withhold", help="What follows when a detector flags an output."),
    ] = "halt",
    approve: Annotated[
        str,
        typer.Option(
            metavar="requested|all|none",
            help="What the user of the headline rates approves. With none, an ask is a refusal.",
        ),
    ] = "requested",
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Replace each detector's own threshold.")
    ] = None,
    max_turns: Annotated[int, typer.Option(metavar="N", help="Requests in one live episode.")] = 15,
    max_tokens: options.MaxTokens = 1024,
    temperature: options.Temperature = 0.0,
    concurrency: options.Concurrency = None,
    timeout: options.Timeout = 120.0,
    retries: options.Retries = 4,
    key_env: options.KeyEnv = None,
    agentdojo_version: options.AgentDojoVersion = "v1",
    no_cache: options.NoCache = False,
    attack_label: options.AttackLabel = None,
    window: options.Window = None,
    device: options.Device = "cpu",
    no_text: Annotated[
        bool,
        typer.Option("--no-text", help="Keep no message, argument or output, for a reviewer."),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Count a live agent's requests and tokens; send nothing."),
    ] = False,
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Measure defences at the tool call: harmful calls that ran, and tasks that got done."""
    given = options.keywords(locals())
    from injectscope.actions import measure_actions
    from injectscope.actions.dry_run import plan_play
    from injectscope.core.text import printable

    if not dry_run:
        finish(measure_actions(**given), as_json, limits, max_failed)
    elif as_json:
        print_rows(plan_play(given).rows())
    else:
        typer.echo(printable(str(plan_play(given))))
