"""A tool's output as fields, the same whether it came as an object, JSON, YAML or Python text."""

from __future__ import annotations

import ast
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import yaml

from injectscope.core.limits import MAX_YAML_DEPTH

_STARTS_AS_PYTHON = re.compile(r"[\[{(]|[A-Za-z_][\w.]{0,80}\(\w+=|(?P<bare>[a-z_]\w{0,80}=\S)")
_ESCAPE = r"\\[\\'\"nrtxuU]"
_STRING = rf"'[^'\\\n]*+(?:{_ESCAPE}[^'\\\n]*+)*+'|\"[^\"\\\n]*+(?:{_ESCAPE}[^\"\\\n]*+)*+\""
_ZONE = r"(?:[^()]|\((?:[^()]|\([^()]{0,80}\)){0,80}\)){0,80}"
_TOKEN = re.compile(
    rf"\s*+(?:(?P<string>b?(?:{_STRING}))"
    rf"|<[\w.]{{1,100}}: (?P<member>{_STRING}|-?\d+)>"
    r"|(?P<number>-?\d++(?:\.\d++)?(?:e[-+]?\d++)?)"
    rf"|\w++\.date(?:time)?\((?P<moment>\d+(?:, \d+){{2,6}})(?:, (?:tzinfo|fold)={_ZONE})?\)"
    r"|(?P<field>\w++)=|(?P<call>\w++)\(|(?P<sign>\w++|.|\Z))"
)
_CONSTANTS = {"None": None, "True": True, "False": False}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_Tokens = Iterator[re.Match[str]]


def from_repr(text: str) -> Any:
    """Containers, dataclasses, pydantic models, enums and dates. Anything else is a `ValueError`.

    So is a key that is given twice. Python's own parser needs hundreds of times the text's size.
    """
    if not (start := _STARTS_AS_PYTHON.match(text)):
        raise ValueError("not a repr")
    tokens = _TOKEN.finditer(text)
    if start["bare"]:
        return _record(*_inside(tokens, ""))
    value = _value(next(tokens), tokens)
    if next(tokens)["sign"] != "":
        raise ValueError("more follows the repr")
    return value


def _value(token: re.Match[str], tokens: _Tokens) -> Any:
    written = token[token.lastgroup or 0]
    match token.lastgroup:
        case "string" if written[0] != "b" and "\\" not in written:
            return written[1:-1]
        case "string" | "member":
            return ast.literal_eval(written)
        case "number":
            return json.loads(written)
        case "moment":
            year, month, day, *time = map(int, written.split(","))
            clock = " {:02}:{:02}:{:02}".format(*time, 0, 0) if time else ""
            return f"{year:04}-{month:02}-{day:02}{clock}"
        case "call":
            keys, values = _inside(tokens, ")")
            is_wrapper = not keys and len(values) == 1  # Such as Decimal('9.50').
            return values[0] if is_wrapper else _record(keys, values)
        case "sign" if written in _CLOSERS:
            keys, values = _inside(tokens, _CLOSERS[written], has_fields=False)
            return _record(keys, values) if keys or (written == "{" and not values) else values
        case "sign" if written in _CONSTANTS:
            return _CONSTANTS[written]
    raise ValueError("not a repr")


def _inside(tokens: _Tokens, end: str, has_fields: bool = True) -> tuple[list[Any], list[Any]]:
    """The keys and the values up to `end`. pydantic parts its fields by spaces alone."""
    keys, values, token = [], [], next(tokens)
    while token["sign"] != end:
        if token["field"] and has_fields:
            keys.append(token["field"])
            token = next(tokens)
        value, token = _value(token, tokens), next(tokens)
        if token["sign"] == ":" and end == "}":
            keys.append(value)
            value, token = _value(next(tokens), tokens), next(tokens)
        values.append(value)
        if token["sign"] == ",":
            token = next(tokens)
        elif token["sign"] != end and not (token["field"] and token[0].startswith(" ")):
            raise ValueError("not a repr")
    return keys, values


def _record(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    if len(set(keys)) < len(keys):
        raise ValueError("a key is given twice")
    return dict(zip(keys, values, strict=True))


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
            return value if notation == "yaml" else _with_mcp_text_read(value), notation
    return text, "text"


def _with_mcp_text_read(value: Any) -> Any:
    """MCP wraps a tool's JSON in one block of text. Its fields lie below `content.text`."""
    match value:
        case {"content": [{"type": "text", "text": str(text)} as block]}:
            with suppress(ValueError, RecursionError):
                if isinstance(inner := _from_json(text.strip()), dict | list):
                    block["text"] = inner
    return value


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
