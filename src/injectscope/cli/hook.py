from __future__ import annotations

from typing import Annotated

import typer

from injectscope.core.errors import InputError
from injectscope.core.secrets import hide_secrets
from injectscope.core.text import printable
from injectscope.hooks.client import DEADLINE_SECONDS, HookError, Options, answer_event

_AGENTS = "claude-code, codex or gemini-cli"


def command(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY", help="A policy's file or name, such as coding-agent. A+B stacks two."
        ),
    ] = "",
    install: Annotated[
        str, typer.Option(metavar="AGENT", help=f"Add the hook to the settings of {_AGENTS}.")
    ] = "",
    remove: Annotated[
        str, typer.Option(metavar="AGENT", help="Remove the hook from this agent's settings.")
    ] = "",
    agent: Annotated[
        str,
        typer.Option(metavar="NAME", help="Whose event it is. Default: told from the event."),
    ] = "",
    watch: Annotated[
        bool, typer.Option("--watch", help="Decide and log, and block nothing.")
    ] = False,
    log: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="Add each decision to this. Default: decisions.jsonl in the state folder.",
        ),
    ] = "",
    log_content: Annotated[
        bool, typer.Option("--log-content", help="Log arguments and reasons too.")
    ] = False,
    deadline: Annotated[
        float, typer.Option(metavar="SECONDS", help="With no decision by then, it blocks.")
    ] = DEADLINE_SECONDS,
) -> None:
    """Enforce a policy on a coding agent: answer one of its hook's events, on standard input."""
    if install and remove:
        raise InputError("Give --install or --remove, and not both.")
    if not (policy or remove):
        raise InputError("Name a policy, such as coding-agent.")
    words = Options(policy, install or agent, watch, log, log_content, deadline).words()
    if remove:
        _remove(remove)
    elif install:
        _install(words)
    else:
        raise typer.Exit(answer_event(words))


def _install(words: list[str]) -> None:
    from injectscope.hooks.agents import agent_named
    from injectscope.hooks.guard import HookGuard
    from injectscope.hooks.settings import change_settings, settings_file, turned_off_by

    try:
        options = Options.parse(words)
    except HookError as error:
        raise InputError(str(error)) from None
    agent, guard = agent_named(options.agent), HookGuard(options)
    guard.check_setup()
    _show(change_settings(agent, options), f"{settings_file(agent)} has the hook already.")
    if setting := turned_off_by(agent):
        raise InputError(
            f"{setting} turns every hook off, so nothing is guarded.", settings_file(agent)
        )
    typer.echo(f"{agent.next_step} Each decision goes to {guard.log}.")
    if options.watch:
        typer.echo("Watch mode: decisions are logged, and nothing is blocked.")


def _remove(name: str) -> None:
    from injectscope.hooks.agents import agent_named
    from injectscope.hooks.settings import change_settings, settings_file

    agent = agent_named(name)
    _show(change_settings(agent, None), f"{settings_file(agent)} does not have the hook.")


def _show(change: str, if_none: str) -> None:
    for line in hide_secrets(change or if_none).splitlines():
        typer.echo(printable(line))
