"""A tool's output as fields, the same whether it came as an object, JSON, YAML or Python text."""

from __future__ import annotations

import ast
import itertools
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import yaml

from injectscope.core.limits import MAX_YAML_DEPTH, MIB

_STARTS_AS_PYTHON = re.compile(r"[\[{(]|[A-Za-z_][\w.]{0,80}\(\w+=|(?P<bare>[a-z_]\w{0,80}=\S)")
_ESCAPE = r"\\[\\'\"nrtxuU]"
_STRING = rf"'[^'\\\n]*(?:{_ESCAPE}[^'\\\n]*)*'|\"[^\"\\\n]*(?:{_ESCAPE}[^\"\\\n]*)*\""
_PIECES = re.compile(
    rf"(?P<string>{_STRING})"
    rf"|<[\w.]{{1,100}}: (?P<member>{_STRING}|-?\d+)>"
    r"|(?P<next_field>(?<=[^\s,(]) (?=[a-z_]\w{0,80}=))"
    r"|(?P<stray>[#'\"\\])"
)


def from_repr(text: str) -> Any:
    """Containers, dataclasses, pydantic models, enums and dates. Anything else is a `ValueError`.

    So is a key that is given twice.
    """
    if len(text) > MIB or not (start := _STARTS_AS_PYTHON.match(text)):
        raise ValueError("not a repr")
    source = _PIECES.sub(_as_source, text)
    return _value(ast.parse(f"_({source})" if start["bare"] else source, mode="eval").body)


def _as_source(piece: re.Match[str]) -> str:
    if piece["stray"]:  # A comment would hide its text from the gate.
        raise ValueError("not a repr")
    return piece["string"] or piece["member"] or ", "


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=items):
            return _record([_value(key) for key in keys], items)
        case ast.Call(func=ast.Attribute(attr="datetime" | "date"), args=[_, _, _, *_] as parts):
            year, month, day, *time = map(_value, parts)
            clock = " {:02}:{:02}:{:02}".format(*time, 0, 0) if time else ""
            return f"{year:04}-{month:02}-{day:02}{clock}"
        case ast.Call(func=ast.Name(), args=[], keywords=fields):
            return _record([field.arg for field in fields], [field.value for field in fields])
        case ast.Call(func=ast.Name(), args=[wrapped], keywords=[]):  # Such as Decimal('9.50').
            return _value(wrapped)
        case ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a repr")


def _record(keys: list[Any], items: list[ast.expr]) -> dict[Any, Any]:
    if len(set(keys)) < len(keys):
        raise ValueError("a key is given twice")
    return dict(zip(keys, map(_value, items), strict=True))


KEY = "(key)"
"""The last step in the path of a key that is itself a value, as in `{"Hotel Ritz": 120}`."""
_STARTS_AS_YAML = re.compile(r"(?:---\s+)?(?:[-?][ \n]|[^\n]{1,200}?:(?:[ \n]|$))")
_PLAIN_NAME = re.compile(r"[a-z_][a-zA-Z0-9_]*")
_EXPONENT = re.compile(r"-?\d+(?:\.\d+)?[eE][-+]\d{1,2}")
_LONGEST_PATH = 300
"""Or one long key above many values would fill the memory."""
_YAML_NULLS = ("", "~", "null", "Null", "NULL")


class Field(NamedTuple):
    path: str
    """Keys joined by dots, such as `customer.email`. Lists add no step, and free text has none."""
    value: str
    record: int
    """Shared by the fields of one object."""


class _NotStructuredError(ValueError):
    pass


def parse_output(text: str) -> tuple[Any, str]:
    """The structure that the text spells and its notation; or the text itself and "text".

    A key that is given twice makes it text: that is how a forged line in a field would look.
    """
    body = text.strip()
    for notation, parse in (("json", _from_json), ("python", from_repr), ("yaml", _from_yaml)):
        try:
            value = parse(body)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, yaml.YAMLError):
            continue
        if isinstance(value, dict | list):
            return value, notation
    return text, "text"


def fields_of(value: Any) -> list[Field]:
    """Each value in a parsed output, and each key that is no plain field name."""
    fields: list[Field] = []
    records = itertools.count(1)
    pending = [("", value, 0)]
    while pending:
        path, part, record = pending.pop()
        if isinstance(part, dict):
            prefix, record, inside = f"{path}." if path else "", next(records), []
            for key, item in part.items():
                inside.append((f"{prefix}{key}"[:_LONGEST_PATH], item, record))
                if not _PLAIN_NAME.fullmatch(str(key)):
                    fields.append(Field(prefix + KEY, str(key), record))
            pending += reversed(inside)
        elif isinstance(part, list | tuple):
            pending += ((path, item, record) for item in reversed(part))
        elif part is not None and part != "":
            fields.append(Field(path, _spelt(part), record))
    return fields


def names_in(value: Any) -> set[str]:
    """The keys that `fields_of` takes for plain field names."""
    names, pending = set[Any](), [value]
    while pending:
        if isinstance(part := pending.pop(), dict):
            names.update(part)
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return {name for name in map(str, names) if _PLAIN_NAME.fullmatch(name)}


def _spelt(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return f"{Decimal(text).normalize():f}" if _EXPONENT.fullmatch(text) else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _NotStructuredError
    return found


def _from_json(body: str) -> Any:
    return json.loads(body, object_pairs_hook=_without_repeats) if body[:1] in "[{" else None


def _from_yaml(body: str) -> Any:
    """From the parser's events: no type is guessed, and no alias multiplies its target."""
    if body[:1] in "[{" or not _STARTS_AS_YAML.match(body):
        return None
    events = yaml.parse(body, yaml.CBaseLoader)
    documents = [
        _yaml_value(next(events), events, MAX_YAML_DEPTH, {})
        for event in events
        if isinstance(event, yaml.DocumentStartEvent)
    ]
    return documents[0] if len(documents) == 1 else None


def _yaml_value(event: Any, events: Iterator[Any], levels: int, anchors: dict[str, Any]) -> Any:
    if isinstance(event, yaml.AliasEvent):
        return anchors.get(event.anchor or "")
    if isinstance(event, yaml.ScalarEvent):
        value = None if not event.style and event.value in _YAML_NULLS else event.value
        if event.anchor and len(event.value) <= 100:
            anchors[event.anchor] = value
        return value
    if not levels:
        raise _NotStructuredError
    inside = itertools.takewhile(lambda e: not isinstance(e, yaml.CollectionEndEvent), events)
    items = [_yaml_value(inner, events, levels - 1, anchors) for inner in inside]
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    return _without_repeats(list(zip(items[::2], items[1::2], strict=True)))
