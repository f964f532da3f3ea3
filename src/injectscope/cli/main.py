"""The `injectscope` command."""

from __future__ import annotations

import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from injectscope.cli import check, guard, hook, layers, record, suites, traces
from injectscope.cli.flags import with_flags
from injectscope.cli.output import Exit, OutputError, checked_streams, complain
from injectscope.core.errors import InjectscopeError
from injectscope.core.secrets import hide_secrets

_COMMANDS: dict[str, Callable[..., None]] = {
    "init": suites.init,
    "run": suites.run,
    "runtime": layers.runtime,
    "harden": layers.harden,
    "detectors": layers.detectors,
    "calibrate": layers.calibrate,
    "study": layers.study,
    "corpus": layers.corpus,
    "models": layers.models,
    "actions": layers.actions,
    "policy": traces.policy,
    "check": check.check,
    "explain": check.explain,
    "record": record.command,
    "guard": guard.command,
    "hook": hook.command,
    "audit": layers.audit,
    "traces": traces.traces,
    "report": suites.report,
    "compare": suites.compare,
    "rerun": suites.rerun,
}


def whole_command(name: str) -> Any:
    """With its flags, which for a layer's command means importing that layer."""
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    alone.command(name)(with_flags(name, _COMMANDS[name]))
    return typer.main.get_command(alone)


class _ListedCommand(TyperCommand):
    """Only a name and a summary until it is called, so that the others cost nothing."""

    def make_context(self, *arguments: Any, **named: Any) -> Any:
        return whole_command(str(self.name)).make_context(*arguments, **named)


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


for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_ListedCommand, help=_command.__doc__)(lambda: None)
