"""The limit flags, which each command gets from the registry of layers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Annotated, Any

import typer

from injectscope.suite.layers import Limit

GivenLimits = Mapping[str, float | bool]
NO_LIMITS: GivenLimits = MappingProxyType({})


def with_limit_flags(command: Callable[..., None], limits: Iterable[Limit]) -> Callable[..., None]:
    """The command with a flag for each limit, in place of its parameter `limits`."""
    signature = inspect.signature(command, eval_str=True)
    if "limits" not in signature.parameters:
        return command
    flags = [_flag(limit) for limit in limits]

    @functools.wraps(command)
    def flagged(**given: Any) -> None:
        values = {flag.name: given.pop(flag.name) for flag in flags}
        command(
            **given, limits={n: v for n, v in values.items() if v is not None and v is not False}
        )

    own = [parameter for name, parameter in signature.parameters.items() if name != "limits"]
    flagged.__signature__ = signature.replace(parameters=[*own, *flags])  # type: ignore[attr-defined]
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return flagged


def _flag(limit: Limit) -> inspect.Parameter:
    name, text = f"--{limit.name.replace('_', '-')}", f"Limit: {limit.description}."
    switch = Annotated[bool, typer.Option(name, help=text)]
    share = Annotated[float | None, typer.Option(name, min=0, max=1, metavar="SHARE", help=text)]
    default, annotation = (False, switch) if limit.is_switch else (None, share)
    return inspect.Parameter(
        limit.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
