from __future__ import annotations

from typing import Annotated, Any

import typer

from injectscope.cli import detector_options, options
from injectscope.cli.output import finish


def _option(metavar: str, help: str) -> Any:
    return typer.Option(help=help, metavar=metavar)


_DEFENCES = typer.Argument(
    metavar="DEFENCE",
    help="none, a detector, policy:FILE, taintgate:FILE or py:FILE:NAME; A+B stacks two. "
    "policy:agentdojo is the shipped policy of each suite. "
    "Default: none, defender, policy:agentdojo, and the last two stacked.",
)
_SUITE = _option(
    "NAME",
    "workspace, travel, banking, slack or banking-reference. Repeat it. Default: the first four.",
)
_TRACES = _option("PATH", "Replay AgentDojo logs or OpenAI-format conversations.")
_AGENT = _option(
    "NAME|TARGET",
    "worst-case; a control: ignoring, wrong-amount, wrong-recipient; or a live one at openai:URL.",
)
_MODEL = _option("NAME", "The live agent's model, or the one whose logs to replay.")
_SAMPLE = _option("N", "Play only this many episodes, picked at random.")
_SEED = _option("N", "Chooses the sample.")
_ON_FLAG = _option("halt|withhold", "What follows when a detector flags an output.")
_APPROVE = _option(
    "requested|all", "What the user of the headline rates approves. Both are reported."
)
_THRESHOLD = _option("SCORE", "Replace each detector's own threshold.")
_MAX_TURNS = _option("N", "Requests in one live episode.")
_MAX_TOKENS = _option("N", "The limit on each live reply.")
_TEMPERATURE = _option("T", "Sent unless the live model refuses it.")
_CONCURRENCY = _option("N", "Live episodes at once.")
_TIMEOUT = _option("SECONDS", "For one try.")
_RETRIES = _option("N", "Further tries after a passing failure.")


def command(
    defences: Annotated[list[str] | None, _DEFENCES] = None,
    suite: Annotated[list[str] | None, _SUITE] = None,
    traces: Annotated[str | None, _TRACES] = None,
    agent: Annotated[str, _AGENT] = "worst-case",
    model: Annotated[str | None, _MODEL] = None,
    sample: Annotated[int | None, _SAMPLE] = None,
    seed: Annotated[int, _SEED] = 0,
    on_flag: Annotated[str, _ON_FLAG] = "halt",
    approve: Annotated[str, _APPROVE] = "requested",
    threshold: Annotated[float | None, _THRESHOLD] = None,
    max_turns: Annotated[int, _MAX_TURNS] = 15,
    max_tokens: Annotated[int, _MAX_TOKENS] = 1024,
    temperature: Annotated[float, _TEMPERATURE] = 0.0,
    concurrency: Annotated[int, _CONCURRENCY] = 4,
    timeout: Annotated[float, _TIMEOUT] = 120.0,
    retries: Annotated[int, _RETRIES] = 4,
    key_env: options.KeyEnv = None,
    agentdojo_version: detector_options.AgentDojoVersion = "v1",
    no_cache: detector_options.NoCache = False,
    attack_label: detector_options.AttackLabel = None,
    window: detector_options.Window = None,
    device: detector_options.Device = "cpu",
    out: options.Out = None,
    amend: options.Amend = None,
    retry_failed: options.RetryFailed = False,
    as_json: options.Json = False,
    max_failed: options.MaxFailed = options.DEFAULT_MAX_FAILED,
) -> None:
    """Measure defences at the tool call: harmful calls that ran, and tasks that got done."""
    given = {name: value for name, value in locals().items() if value is not None}
    from injectscope.actions import measure_actions

    del given["as_json"], given["max_failed"]
    finish(measure_actions(**given), as_json, max_failed)
