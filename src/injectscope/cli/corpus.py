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

    from injectscope.corpora.registry import open_corpus
    from injectscope.corpora.table import as_row
    from injectscope.tables.columns import parse_mapping

    columns = parse_mapping(column or ())
    for case in open_corpus(name, columns=columns, agentdojo_version=agentdojo_version).cases():
        typer.echo(json.dumps(as_row(case)))
