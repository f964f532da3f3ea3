"""The data in Python's own spelling of it, which many agents hand to their model. Nothing runs."""

from __future__ import annotations

import ast
import re
from typing import Any

from injectscope.core.limits import MIB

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
