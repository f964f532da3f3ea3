from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from injectscope.cli import proxy_options
from injectscope.cli.proxy_options import notify
from injectscope.core.errors import InputError


def command(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help="A policy's file or name, or py:FILE:NAME. A+B stacks two; none is no gate.",
        ),
    ],
    agent: proxy_options.Command = None,
    upstream: proxy_options.Upstream = None,
    anthropic_upstream: proxy_options.AnthropicUpstream = None,
    host: proxy_options.Host = "127.0.0.1",
    port: proxy_options.Port = 0,
    allow_host: proxy_options.AllowHost = None,
    detector: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE|NAME",
            help="Screen tools' outputs with this calibration file or detector. May be repeated.",
        ),
    ] = None,
    on_flag: Annotated[
        str,
        typer.Option(metavar="halt|withhold", help="What follows when a detector flags an output."),
    ] = "halt",
    approval_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Post each ask here. Default: ask on this terminal."),
    ] = None,
    approval_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="No answer by then is a refusal.")
    ] = 30,
    vouch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A vouched value for every conversation."),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Decide and log, and block nothing.")
    ] = False,
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add each decision to this. Default: standard error."),
    ] = None,
    log_content: Annotated[
        bool, typer.Option("--log-content", help="Log arguments, reasons and screened outputs too.")
    ] = False,
    memory: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|URL",
            help="Where conversations are remembered: a SQLite file, or redis://HOST:PORT/DB "
            "for several copies. Default: a file in your state folder.",
        ),
    ] = None,
    memory_days: Annotated[
        float,
        typer.Option(metavar="DAYS", help="Forget a conversation after so many idle days."),
    ] = 30,
) -> None:
    """Enforce a policy on an agent's tool calls, through a proxy in front of its model."""
    proxy_options.require_proxy("guard")
    from injectscope.enforcement.enforcer import Enforcer
    from injectscope.proxy.guarding.approvals import ApprovalService, Approver
    from injectscope.proxy.guarding.handler import GuardHandler
    from injectscope.proxy.guarding.terminal import TerminalApprover
    from injectscope.proxy.server import reloading
    from injectscope.proxy.upstreams import Upstreams

    upstreams = Upstreams.choose(upstream, anthropic_upstream, os.environ, port)
    approvals: Approver | None = TerminalApprover.if_there_is_one(approval_timeout)
    if approval_url is not None:
        approvals = ApprovalService(approval_url, approval_timeout)
    vouched = _vouched(vouch or [])
    options: dict[str, Any] = {"detector": detector, "on_flag": on_flag, "watch": watch}
    options |= {"memory": memory, "memory_days": memory_days}
    enforcer = Enforcer(policy, **options, log=log, log_content=log_content)
    handler = GuardHandler(enforcer, notify, approvals, vouched)
    if watch:
        notify("Watch mode: decisions are logged, and nothing is blocked.")
    with reloading(lambda always: enforcer.policy.reload(notify, always)):
        status = proxy_options.serve(
            handler, upstreams, agent, host, port, allow_host, all_clients=True
        )
    if handler.requests:
        notify(enforcer.log.summary() + (f" Each decision is in {log}." if log else ""))
    else:
        proxy_options.explain_silence(upstreams, agent)
    raise typer.Exit(status)


def _vouched(pairs: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in pairs:
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value):
            raise InputError("Write --vouch as NAME=VALUE, such as owner=ada@home.example.")
        found.setdefault(name, []).append(value)
    return found
