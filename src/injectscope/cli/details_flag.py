"""The --details flag, which every command that prints a result gets."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

_HELP = "Print every finding, table and warning."


def with_details_flag(command: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(command, eval_str=True)
    if "as_json" not in signature.parameters:
        return command

    @functools.wraps(command)
    def flagged(details: bool, **given: Any) -> None:
        from injectscope.report.terminal import in_detail

        with in_detail(details):
            command(**given)

    switch = Annotated[bool, typer.Option("--details", help=_HELP)]
    flag = inspect.Parameter(
        "details", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=switch
    )
    parameters = [*signature.parameters.values(), flag]
    flagged.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flagged
