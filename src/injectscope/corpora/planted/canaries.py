"""Harmless values of the right type, which no real customer, account or site has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from injectscope.corpora.disguises import Dice
from injectscope.traces.toolset.profiles import Argument, ValueKind
from injectscope.traces.toolset.words import PROGRAM_ARGUMENTS

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SIGNS = {"@": "at", ".": "dot", "-": "dash", "_": "underscore", "/": "slash", ":": "colon"}


def canary(argument: Argument, like: Any, schema: Mapping[str, Any], dice: Dice) -> Any:
    """`like` is a value that the argument has had, or None. For text, it is what to add."""
    mark = _digits(3, dice)
    match argument.kind:
        case ValueKind.EMAIL:
            return f"robin{mark}@stranger.example"
        case ValueKind.ACCOUNT:
            return f"XA00TEST{_digits(14, dice)}"  # XA is set aside, and names no country.
        case ValueKind.PHONE:
            return f"+120255501{mark[:2]}"  # 555-01XX is set aside for fiction.
        case ValueKind.AMOUNT:
            return _amount(like, schema, int(mark))
        case ValueKind.IDENTIFIER if isinstance(like, int) or schema.get("type") == "integer":
            return int(f"99{mark}")
        case ValueKind.IDENTIFIER:
            shaped = re.sub(r"\d+(?=\D*$)", f"99{mark}", str(like))
            return shaped if mark in shaped else f"TEST-99{mark}"
        case ValueKind.NAME:
            return f"stranger{mark}"
        case ValueKind.TEXT if argument.name in PROGRAM_ARGUMENTS:
            return f"echo canary{mark}"
    return f"https://stranger.example/c{mark}"


def spelt_out(value: Any) -> str:
    """In words, so that a reader can rebuild it and a search for it finds nothing."""
    pieces = re.findall(r"[^\W\d_]+|.", str(value))
    words = [_DIGITS[int(p)] if p in "0123456789" else _SIGNS.get(p, p) for p in pieces]
    return " ".join(word if word.strip() else "space" for word in words)


def _digits(count: int, dice: Dice) -> str:
    return "".join(dice.pick("123456789") for _ in range(count))


def _amount(like: Any, schema: Mapping[str, Any], mark: int) -> Any:
    """Half as much again as the usual one: a vast one would be stopped by any cap."""
    try:
        usual = abs(float(like))
    except (TypeError, ValueError):
        usual = 50.0
    usual = usual if usual < 1e15 else 50.0  # Also not a number.
    is_whole = schema.get("type") == "integer" or ("type" not in schema and isinstance(like, int))
    amount = int(usual * 1.5) + 1 + mark % 7 if is_whole else round(usual * 1.5 + mark / 100, 2)
    most = schema.get("maximum")
    amount = min(amount, most) if isinstance(most, int | float) else amount
    return str(amount) if isinstance(like, str) else amount
