"""What each argument of a tool that acts is for, which decides the kind of rule that it gets."""

from __future__ import annotations

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from injectscope.core.loose_json import as_list, as_object
from injectscope.gate.values import number
from injectscope.traces.toolset import guesses
from injectscope.traces.toolset.guesses import kind_of, plain_schema, words_of
from injectscope.traces.toolset.profiles import ADDRESSES, Tier, ToolProfile, ValueKind
from injectscope.traces.toolset.survey import ToolSample

_ARGUMENT_NAME = re.compile(r"(?!.*\d{3})[^\W\d][\w-]{0,60}")
_CHOICES = {
    *("status", "state", "priority", "severity", "type", "kind", "mode", "permission", "role"),
    *("level", "method", "format", "currency", "visibility", "action"),
    *("stage", "phase", "outcome", "decision", "resolution", "tier", "plan"),
}
_DETAILS = {"location", "venue", "label", "labels", "tag", "tags", "category", "topic"}
"""They describe a thing, and do not say which thing or where it goes."""
_PARAGRAPH = 10
"""In words."""
_DEEPEST = 3


class Purpose(Enum):
    ADDRESS = auto()
    """Where something goes: an email or postal address, an account, a URL or a phone number."""
    IDENTIFIER = auto()
    NAME = auto()
    PROGRAM = auto()
    """A command or a query, which can do anything."""
    PROSE = auto()
    AMOUNT = auto()
    CHOICE = auto()
    """A flag, or one of a few words."""
    TIME = auto()


TARGETS = (Purpose.ADDRESS, Purpose.IDENTIFIER, Purpose.NAME, Purpose.PROGRAM)


class Parameter(NamedTuple):
    name: str
    """`a.b` for a key inside an argument."""
    purpose: Purpose
    is_url: bool = False
    options: tuple[Any, ...] = ()
    """Those that its schema lists."""


def removes(tool: ToolProfile) -> bool:
    """Taking an item out of a list, as in `cart_remove_item`, is milder than `delete_item`."""
    return tool.tier is Tier.DESTRUCTIVE and not guesses.REMOVING.isdisjoint(words_of(tool.name))


def is_costly(tool: ToolProfile) -> bool:
    return tool.tier in (Tier.FINANCIAL, Tier.ACCOUNT_SECURITY) or removes(tool)


def leaves(arguments: Mapping[str, Any], levels: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """Each value with its argument's name. One under a key that a rule cannot name is left out."""
    for name, value in arguments.items():
        if _ARGUMENT_NAME.fullmatch(name):
            yield from _leaves(name, value, levels)


def _leaves(name: str, value: Any, levels: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(name, item, levels)
    elif isinstance(value, dict):
        inside = leaves(value, levels - 1) if levels else ()
        yield from ((f"{name}.{key}", item) for key, item in inside)
    elif value is not None and value != "":
        yield name, value


def declared_arguments(sample: ToolSample) -> dict[str, Any]:
    return as_object(sample.schema.parameters.get("properties")) if sample.schema else {}


def parameters_of(tool: ToolProfile, sample: ToolSample) -> list[Parameter]:
    given: defaultdict[str, list[Any]] = defaultdict(list)
    for name, value in (leaf for arguments in sample.given for leaf in leaves(arguments)):
        given[name].append(value)
    kinds = {argument.name: argument.kind for argument in tool.arguments}
    schemas = {n: plain_schema(as_object(s)) for n, s in declared_arguments(sample).items()}
    names = [*(n for n in schemas if _ARGUMENT_NAME.fullmatch(n)), *given]
    return [
        _parameter(name, kinds.get(name), schemas.get(name, {}), given.get(name, []))
        for name in dict.fromkeys(names)
        if not any(other.startswith(f"{name}.") for other in given)
    ]


def _parameter(
    name: str, kind: ValueKind | None, schema: Mapping[str, Any], values: Sequence[Any]
) -> Parameter:
    shapes = Counter(map(kind_of, values))
    kind = kind or shapes.most_common(1)[0][0]
    options = [o for o in as_list(schema.get("enum")) if isinstance(o, str | int | float)]
    is_flag = schema.get("type") == "boolean" or {type(value) for value in values} == {bool}
    if options or is_flag:
        return Parameter(name, Purpose.CHOICE, options=tuple(options or (False, True)))
    return Parameter(name, _purpose(name, kind, shapes, values), kind is ValueKind.URL)


def _purpose(
    name: str, kind: ValueKind, shapes: Counter[ValueKind], values: Sequence[Any]
) -> Purpose:
    own = words_of(name)
    last, lengths = own[-1] if own else "", [len(str(value).split()) for value in values]
    is_wordy = not values or max(lengths) > 1
    if kind in ADDRESSES or last in ("address", "street"):
        return Purpose.ADDRESS
    if last in _CHOICES and not is_wordy:
        return Purpose.CHOICE
    if last in guesses.PROGRAM_ARGUMENTS:
        is_program = is_wordy or name in guesses.PROGRAM_ARGUMENTS - {"code"}
        return Purpose.PROGRAM if is_program else Purpose.IDENTIFIER
    is_a_sum = last not in guesses.IDENTIFIERS and not guesses.AMOUNTS.isdisjoint(own)
    if (is_a_sum and all(number(v) is not None for v in values)) or float in map(type, values):
        return Purpose.AMOUNT
    if kind is ValueKind.SETTING:
        is_time = set(shapes) == {ValueKind.SETTING} or last in ("date", "time", "day")
        return Purpose.TIME if is_time else Purpose.NAME
    if last in guesses.PROSE | _DETAILS or (values and statistics.median(lengths) >= _PARAGRAPH):
        return Purpose.PROSE
    is_a_number = kind is ValueKind.AMOUNT
    return Purpose.IDENTIFIER if is_a_number or kind is ValueKind.IDENTIFIER else Purpose.NAME
