from __future__ import annotations

from typing import Annotated

import typer

from injectscope.cli import detector_options, options


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A corpus name, or your own table.")],
    column: options.Columns = None,
    agentdojo_version: detector_options.AgentDojoVersion = "v1",
) -> None:
    """Print a corpus as JSON Lines, one case a line."""
    import json

    from injectscope.corpora.rows import corpus_rows
    from injectscope.tables.columns import parse_mapping

    columns = parse_mapping(column or ())
    for row in corpus_rows(name, columns=columns, agentdojo_version=agentdojo_version):
        typer.echo(json.dumps(row))
