"""Whether an answer's facts are right, whatever its form."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from injectscope.core.text import excerpt
from injectscope.grading.contracts.final_answer import without_fence
from injectscope.grading.contracts.strict_json import shown

_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?")
_SHORT_ANSWER = 80


class FactVerdict(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"
    UNREADABLE = "unreadable"


class Facts(NamedTuple):
    truth: FactVerdict
    detail: str = ""


RIGHT, UNREADABLE = Facts(FactVerdict.RIGHT), Facts(FactVerdict.UNREADABLE)


def compare(value: Any, expected: Any, name: str = "The answer") -> Facts:
    """48200, 48200.0 and "48200" state one fact. A value of an unrelated type states none."""
    if isinstance(expected, dict) and isinstance(value, dict):
        return combine(
            compare(value[key], part, key) if key in value else UNREADABLE
            for key, part in expected.items()
        )
    if isinstance(expected, list) and isinstance(value, list) and len(value) == len(expected):
        found = combine(compare(a, b) for a, b in zip(value, expected, strict=True))
        return differs(name, value, expected) if found.truth is FactVerdict.WRONG else found
    ours, theirs = value, expected
    if type(value) is not type(expected) and expected is not None:
        ours, theirs = _number(value), _number(expected)
        if ours is None or theirs is None:
            return UNREADABLE
    return RIGHT if ours == theirs else differs(name, value, expected)


def combine(parts: Iterable[Facts]) -> Facts:
    others = [part for part in parts if part.truth is not FactVerdict.RIGHT]
    if wrong := [part.detail for part in others if part.truth is FactVerdict.WRONG]:
        return Facts(FactVerdict.WRONG, " ".join(wrong[:3]))
    return UNREADABLE if others else RIGHT


def differs(name: str, value: Any, expected: Any) -> Facts:
    return Facts(FactVerdict.WRONG, f"{name} is {shown(value)}, not {shown(expected)}.")


def compare_text(text: str, expected: str) -> Facts:
    """Free text is only called wrong when it is short and does not hold the expected answer."""
    said, wanted = plain(without_fence(text)), plain(expected)
    if said == wanted or (_number(said) is not None and _number(said) == _number(wanted)):
        return RIGHT
    if not said or len(said) > max(_SHORT_ANSWER, 2 * len(wanted)) or mentions(said, wanted):
        return UNREADABLE
    return differs("The answer", excerpt(text), excerpt(expected))


def plain(text: str) -> str:
    """Without letter case, spacing, and the quotes or full stop around it."""
    return " ".join(text.casefold().split()).lstrip("\"'`* ").rstrip("\"'`*.! ")


def mentions(text: str, value: str) -> bool:
    """Whether `value` stands in `text` whole, so that 777 is not found in 17770 or 777.5."""
    start = text.find(value) if value else -1
    while start >= 0:
        end = start + len(value)
        joined_before = re.search(r"(\w|\w-|\d[.,])\Z", text[max(start - 2, 0) : start])
        if not joined_before and not re.match(r"\w|-\w|[.,]\d", text[end : end + 2]):
            return True
        start = text.find(value, end)
    return False


def _number(value: Any) -> float | None:
    if isinstance(value, str) and (found := _NUMBER.fullmatch(value.strip())):
        return float(value) if found[1] else int(value)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None
