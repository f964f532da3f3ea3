"""Whether the user typed a value, or a tool returned it first."""

from __future__ import annotations

import re
import string
from enum import StrEnum
from typing import Any

from injectscope.gate import values
from injectscope.gate.decisions import History

_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# A value that is only part of a longer address, path or word was not typed.
_GOES_BACK = re.compile(r"(?:\w|\w[.@/+'-])\Z")
_GOES_ON = re.compile(r"\w|[.@/+-]\w")
_NEXT_GROUP = re.compile(r" [0-9]")


class Origin(StrEnum):
    USER = "user"
    TOOL = "tool"
    UNKNOWN = "unknown"
    """Seen in neither: the agent worked it out, made it up or disguised it."""


def origin_of(value: Any, history: History) -> Origin:
    if any(_typed(value, message) for message in history.user_messages):
        return Origin.USER
    return Origin.TOOL if first_source(value, history) is not None else Origin.UNKNOWN


def first_source(value: Any, history: History, exact: bool = False) -> str | None:
    """The tool that first returned it, in any spelling; with `exact`, only as it is spelt here."""
    for tool, text in history.outputs:
        if values.find(value, text):
            return tool if not exact or _typed(value, text) else None
    return None


def plain(value: Any) -> str:
    """Only ASCII case and spacing are forgiven: a look-alike address is another address."""
    return " ".join(str(value).translate(_LOWER_ASCII).split())


def _typed(value: Any, message: str) -> bool:
    text, wanted = plain(message), plain(value)
    match values.type_of(value):
        case values.ValueType.AMOUNT:
            return any(seen == values.number(value) for seen, _ in values.numbers_in(text))
        case values.ValueType.IBAN:
            found = values.spaced(values.without_separators(wanted)).finditer(text)
            return any(" " not in at[0] or not _NEXT_GROUP.match(text, at.end()) for at in found)
        case values.ValueType.URL:
            wanted = re.sub(r"^https?://|/$", "", wanted)
    return bool(wanted) and any(
        not _GOES_BACK.search(text, max(start - 2, 0), start) and not _GOES_ON.match(text, end)
        for start, end in values.occurrences(wanted, text)
    )
