"""What `record` and `guard` share: their flags, and serving with or without a command."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from injectscope.core.errors import require
from injectscope.core.secrets import hide_secrets
from injectscope.core.text import printable

if TYPE_CHECKING:
    from injectscope.proxy.http import Handler
    from injectscope.proxy.upstreams import Upstreams

Command = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[-- COMMAND...]",
        help="The agent to run behind the proxy. Without one, it serves until it is stopped.",
    ),
]
Upstream = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="The base URL that the agent would otherwise be given. "
        "Default: OPENAI_BASE_URL and ANTHROPIC_BASE_URL.",
    ),
]
AnthropicUpstream = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Another upstream for Anthropic's clients."),
]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="A domain name under which agents reach the proxy. May be repeated."
    ),
]
Port = Annotated[
    int,
    typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 is any free one."),
]


def require_proxy(command: str) -> None:
    for module in ("starlette", "uvicorn"):
        require(module, extra="proxy", purpose=f"injectscope {command}")


def notify(message: str) -> None:
    """On standard error, since standard output is the command's."""
    from injectscope.enforcement.decision_log import to_standard_error

    with suppress(OSError):
        to_standard_error(printable(f"injectscope: {hide_secrets(message)}"))


def serve(
    handler: Handler,
    upstreams: Upstreams,
    command: list[str] | None,
    host: str,
    port: int,
    names: list[str] | None,
    *,
    all_clients: bool = False,
) -> int:
    """The command's exit status, or 0 once a proxy without a command is stopped."""
    from injectscope.endpoints.targets import Address
    from injectscope.proxy.app import ProxyApp
    from injectscope.proxy.server import LOOPBACK, run_command, serving, wait_for_stop

    with serving(ProxyApp(upstreams, handler, notify, [host, *(names or ())]), host, port) as url:
        if host in ("", "0.0.0.0", "::") or not Address("http", host, port).is_local:
            notify(f"Other machines can reach this proxy, since --host is not {LOOPBACK}.")
        variables = upstreams.variables(url, all_clients=all_clients)
        if command:
            return run_command(command, variables, url)
        targets = " and ".join(map(str, upstreams.addresses))
        lines = [f"  export {n}={v}" for n, v in variables.items() if n.endswith("_BASE_URL")]
        opening = f"Listening on {url}, in front of {targets}. Ctrl-C stops it. For the agent:"
        wait_for_stop(lambda: notify("\n".join([opening, *lines])))
    return 0


def explain_silence(upstreams: Upstreams, command: list[str] | None) -> None:
    names = [name for name in upstreams.variables("") if name.endswith("_BASE_URL")]
    given = " and ".join(names)
    notify(
        "No request reached the proxy. "
        + (f"The command was given {given}. " if command else f"The agent needs {given}. ")
        + "It may have stopped before it called a model, set a base URL in its own code or "
        "settings, used another provider's client, or run in a container, where 127.0.0.1 is not "
        "this machine."
    )
