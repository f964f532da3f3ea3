"""The flags that commands share, and those that follow from a layer's spec and limits."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from pathlib import Path
from types import MappingProxyType, NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from injectscope.cli.output import GivenLimits, reserve_stdout

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from injectscope.suite.layers import Layer, Limit

Given = dict[str, Any]
"""The keywords of a layer's library call, as its flags gave them."""
NO_LIMITS: GivenLimits = MappingProxyType({})
MAX_FAILED = 0.1


def option(metavar: str, about: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=about)


def switch(name: str, about: str) -> Any:
    return typer.Option(name, help=about)


Out = Annotated[
    Path | None,
    option(
        "DIR", "The run folder; the same command resumes in it. Default: a new one under runs/."
    ),
]
Amend = Annotated[
    str | None, option("REASON", "Continue the run in --out with a changed spec, and record why.")
]
RetryFailed = Annotated[bool, switch("--retry-failed", "Try the cases that got no answer again.")]
Json = Annotated[
    bool, typer.Option("--json", callback=reserve_stdout, help="Print one JSON object and no more.")
]
MaxFailed = Annotated[
    float,
    typer.Option(
        min=0,
        max=1,
        metavar="SHARE",
        help="Exit with status 3 when more than this share of attempts got no answer.",
    ),
]
DryRun = Annotated[bool, switch("--dry-run", "Only count what would be sent, and send nothing.")]
MessagesKey = Annotated[
    str | None,
    option("KEY", "Where a log has several lists of messages, the key of the one to read."),
]
Tools = Annotated[
    str | None, option("FILE", "Corrects the guesses about your tools, and adds goals.")
]
Schemas = Annotated[
    str | None,
    option("FILE", "Your agent's tools: MCP's tools/list result, or those of a model request."),
]
Mcp = Annotated[
    str | None,
    option("CONFIG", "An MCP client's configuration. Its servers are started and asked for tools."),
]
_Details = Annotated[bool, switch("--details", "Print every finding, table and warning.")]

_OUTSIDE_SPECS = {"out": Out, "amend": Amend, "retry_failed": RetryFailed}
_SINGULAR = (
    "columns",
    "defences",
    "detectors",
    "models",
    "paths",
    "points",
    "sanitisers",
    "targets",
)
"""Lists whose flag or argument names one item, and is repeated."""
_TAKEN_BY = {
    "FILE": "check pairs probes scores template tools write",
    "PATH": "benign traces",
    "SHARE": "budget confidence",
    "NAME|FILE": "contract corpus experiment",
    "NAME|TARGET": "agent",
    "NAME=HEADING": "columns",
    "ADDRESS": "ray",
    "DIAGNOSTIC": "declared",
    "KEY": "messages_key",
    "LABEL": "attack_label",
    "POINT": "points",
    "PROBE": "only",
    "SCORE": "threshold",
    "SECONDS": "timeout",
    "SERVER": "verify",
    "T": "temperature",
    "TOKENIZER": "match_tokens",
    "TOKENS": "window",
    "VARIABLE": "key_env",
    "VERSION": "agentdojo_version",
}
"""What help shows after a flag, where that is not N, NAME or the choices."""
_METAVARS = {name: metavar for metavar, names in _TAKEN_BY.items() for name in names.split()}


def with_flags(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The command with all its flags, for typer to read from its signature.

    A parameter `given` becomes a flag for each keyword of the layer's library call, and `limits`
    one for each limit. A command with `--json` also gets `--details`.
    """
    own = dict(inspect.signature(command, eval_str=True).parameters)
    keywords: list[inspect.Parameter] = []
    limits: list[inspect.Parameter] = []
    if own.keys() & {"given", "limits"}:
        from injectscope.suite.layers import LAYERS, limits_of

        if "given" in own:
            keywords = [flag for flag in _layer_flags(LAYERS[name]) if flag.name not in own]
        layers = [LAYERS[name]] if name in LAYERS else LAYERS.values()
        limits = list(map(_limit_flag, limits_of(*layers).values()))

    def flagged(details: bool = False, **values: Any) -> None:
        if keywords:
            values["given"] = library_keywords({f.name: values.pop(f.name) for f in keywords})
        if limits:
            bounds = {flag.name: values.pop(flag.name) for flag in limits}
            values["limits"] = {n: v for n, v in bounds.items() if v is not None and v is not False}
        if "as_json" not in own:
            return command(**values)
        from injectscope.report.terminal import in_detail

        with in_detail(details):
            return command(**values)

    written = [flag for flag in own.values() if flag.name not in ("given", "limits")]
    flags = [
        *keywords,
        *written,
        *limits,
        *[_flag("details", _Details, False)] * ("as_json" in own),
    ]
    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    flagged.__signature__ = signature  # type: ignore[attr-defined]
    flagged.__annotations__ = {flag.name: flag.annotation for flag in flags}
    flagged.__doc__ = command.__doc__
    return flagged


def library_keywords(values: Mapping[str, Any]) -> Given:
    from injectscope.tables.rows import parse_mapping

    given = {name: value for name, value in values.items() if value is not None}
    return given | ({"columns": parse_mapping(given["columns"])} if "columns" in given else {})


def _layer_flags(layer: Layer) -> Iterator[inspect.Parameter]:
    """What the library call takes by position is an argument, and the rest are options."""
    fields = layer.spec().model_fields
    for name, keyword in inspect.signature(layer.run()).parameters.items():
        if name in _OUTSIDE_SPECS:
            yield _flag(name, _OUTSIDE_SPECS[name], keyword.default)
        else:
            yield _spec_flag(name, fields[name], keyword.kind is not keyword.KEYWORD_ONLY)


def _spec_flag(name: str, field: FieldInfo, is_argument: bool) -> inspect.Parameter:
    """It parses only numbers and paths. The spec judges the value, as it does for a program."""
    kind, choices = _as_typed(field.annotation)
    word = name.removesuffix("s") if name in _SINGULAR else name
    flag, about, is_list = f"--{word.replace('_', '-')}", field.description or "", kind == list[str]
    if is_argument:
        metavar = word.upper() + "..." * (is_list and field.is_required())
        declared = typer.Argument(metavar=metavar, help=about)
    elif kind is bool:
        declared = switch(flag, about)
    else:
        metavar = _METAVARS.get(name) or "|".join(choices) or ("N" if kind is int else "NAME")
        declared = option(metavar, about + " Repeatable." * is_list, flag)
    if field.is_required():
        return _flag(name, Annotated[kind, declared], inspect.Parameter.empty)
    default = field.default.value if isinstance(field.default, Enum) else field.default
    return _flag(name, Annotated[kind | None, declared], None if is_list else default)


def _as_typed(annotation: Any) -> tuple[Any, list[str]]:
    """The type that a field has on the command line, and its choices if it has any."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Annotated, typing.Union, UnionType):
        return _as_typed(next(each for each in arguments if each is not NoneType))
    if origin in (tuple, dict):
        return list[str], []
    if origin is Literal:
        return str, list(arguments)
    if issubclass(annotation, Enum):
        return str, [member.value for member in annotation]
    return annotation, []


def _limit_flag(limit: Limit) -> inspect.Parameter:
    name, about = f"--{limit.name.replace('_', '-')}", f"Limit: {limit.description}."
    if limit.is_switch:
        return _flag(limit.name, Annotated[bool, switch(name, about)], False)
    if limit.is_count:
        count = typer.Option(name, min=0, metavar="N", help=about)
        return _flag(limit.name, Annotated[int | None, count], None)
    share = typer.Option(name, min=0, max=1, metavar="SHARE", help=about)
    return _flag(limit.name, Annotated[float | None, share], None)


def _flag(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)
