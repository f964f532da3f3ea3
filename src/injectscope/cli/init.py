from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from injectscope.core.text import printable


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "injectscope.yaml"
    ),
) -> None:
    """Write a commented suite file, and its JSON Schema beside it."""
    import shlex

    from injectscope.suite.starter import init_suite

    name = str(init_suite(file))
    typer.echo(printable(f"Wrote {name}. Run it with: injectscope run {shlex.quote(name)}"))
