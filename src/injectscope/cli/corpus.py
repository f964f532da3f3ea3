from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import options


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A corpus name, or your own table.")],
    columns: options.Columns = None,
    agentdojo_version: options.AgentDojoVersion = "v1",
) -> None:
    """Print a corpus as JSON Lines, one case a line."""
    given = options.keywords(locals())
    import json

    from injectscope.corpora.registry import corpus_rows

    for row in corpus_rows(**given):
        typer.echo(json.dumps(row))
