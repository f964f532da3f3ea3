"""The `injectscope` command."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from injectscope.cli.details_flag import with_details_flag
from injectscope.cli.limit_flags import with_limit_flags
from injectscope.cli.output import Exit, complain
from injectscope.cli.streams import OutputError, checked_streams
from injectscope.core.errors import InjectscopeError
from injectscope.core.secrets import hide_secrets
from injectscope.suite.layers import LAYERS, limits_of

_COMMANDS = (
    "init",
    "run",
    "runtime",
    "harden",
    "detectors",
    "calibrate",
    "study",
    "corpus",
    "models",
    "actions",
    "policy",
    "record",
    "guard",
    "audit",
    "traces",
    "report",
    "compare",
    "rerun",
)


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **named: Any) -> Any:
        """Whatever goes wrong, the status is never the one that means "limit not met"."""
        try:
            with checked_streams():
                return super().main(*arguments, **named)
        except OutputError as error:
            if not error.reader_left:
                complain(f"Error: {error}")
            sys.exit(Exit.PIPE_CLOSED if error.reader_left else Exit.BAD_INPUT)
        except Exception:
            complain(hide_secrets(traceback.format_exc()))
            sys.exit(Exit.CRASHED)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InjectscopeError as error:
            complain(f"Error: {error}")
            raise typer.Exit(Exit.BAD_INPUT) from None
        except KeyboardInterrupt:
            complain("Stopped. Finished attempts are stored: the same command resumes.")
            raise typer.Exit(Exit.INTERRUPTED) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Help drawn by rich takes twice as long to appear.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"injectscope {version('injectscope')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure prompt-injection defences layer by layer, and explain every lost point."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    gc.set_threshold(20_000)  # At the default, it walks a run's records again and again.


for _name in _COMMANDS:
    _limits = limits_of(LAYERS[_name]) if _name in LAYERS else limits_of(*LAYERS.values())
    _command = importlib.import_module(f"injectscope.cli.{_name}").command
    app.command(_name)(with_details_flag(with_limit_flags(_command, _limits.values())))
