from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from injectscope.cli import proxy_options
from injectscope.cli.proxy_options import notify


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the conversations.")],
    agent: proxy_options.Command = None,
    upstream: proxy_options.Upstream = None,
    anthropic_upstream: proxy_options.AnthropicUpstream = None,
    host: proxy_options.Host = "127.0.0.1",
    port: proxy_options.Port = 0,
    allow_host: proxy_options.AllowHost = None,
) -> None:
    """Save an agent's conversations, through a proxy in front of its model."""
    proxy_options.require_proxy("record")
    from injectscope.core.files import user_path
    from injectscope.proxy.recorder import Recorder, TraceFolder
    from injectscope.proxy.upstreams import Upstreams

    upstreams = Upstreams.choose(upstream, anthropic_upstream, os.environ, port)
    recorder = Recorder(TraceFolder(user_path(out)), notify)
    status = proxy_options.serve(recorder, upstreams, agent, host, port, allow_host)
    for sentence in recorder.summary():
        notify(sentence)
    if recorder.folder.files:
        notify(f"Next: injectscope traces {shlex.quote(str(out))}")
    elif not (recorder.requests or recorder.other_requests):
        proxy_options.explain_silence(upstreams, agent)
    raise typer.Exit(status)
