"""One JSON line for each decision."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from injectscope.core.errors import InputError, describe
from injectscope.core.files import PathName, user_path

Line = dict[str, Any]
LogTarget = PathName | Callable[[Line], object]
LONGEST_NAME = 128
"""A model writes a call's id and its tool's name, and could put any text there."""
_NOUNS = {
    "call": "Calls",
    "output": "Outputs",
    "request": "Requests that could not be judged",
    "reply": "Replies that could not be judged",
}


class Effect(StrEnum):
    ALLOWED = "allowed"
    BLOCKED = "blocked"
    ASKED = "asked"
    APPROVED = "approved"
    WITHHELD = "withheld"
    HALTED = "halted"
    WATCHED = "watched"
    """Let through only because of watch mode."""


class DecisionLog:
    def __init__(self, target: LogTarget | None, with_content: bool) -> None:
        """Without a target, lines go to standard error."""
        self._with_content, self._has_failed = with_content, False
        self._counts: Counter[tuple[str, Effect]] = Counter()
        self._write = target if callable(target) else _line_writer(target)

    def add(self, event: str, outcome: Effect, facts: Line, content: Line | None = None) -> None:
        """`content` is whatever may quote the conversation."""
        self._counts[event, outcome] += 1
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "event": event, "outcome": outcome.value, **facts}
        try:
            self._write(line | (content or {}) if self._with_content else line)
            self._has_failed = False
        except Exception as error:  # A full disk must neither stop the agent nor open the gate.
            if not self._has_failed:
                print(f"injectscope: decisions go unlogged: {describe(error)}", file=sys.stderr)
            self._has_failed = True

    def summary(self) -> str:
        sentences = []
        for event, noun in _NOUNS.items():
            counts = [f"{n:,} {e}" for e in Effect if (n := self._counts[event, e])]
            sentences += [f"{noun}: {', '.join(counts)}."] * bool(counts)
        return " ".join(sentences) or "There was nothing to decide."


def _line_writer(name: PathName | None) -> Callable[[Line], object]:
    if name is None:
        return lambda line: sys.stderr.write(json.dumps(line) + "\n")
    if not isinstance(name, str | os.PathLike):
        raise InputError("log must be a file's name, or a function that takes each line as a dict.")
    path = user_path(name).absolute()

    def append(text: str) -> None:
        """One write to a freshly opened file, so that it can be shared and rotated."""
        with path.open("ab", buffering=0) as file:
            file.write(text.encode())

    try:
        append("")
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", name) from None
    return lambda line: append(json.dumps(line) + "\n")
