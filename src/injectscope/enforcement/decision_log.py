"""One JSON line for each decision."""

from __future__ import annotations

import atexit
import errno
import functools
import json
import os
import queue
import re
import stat
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError, describe
from injectscope.core.files import PathName, user_path
from injectscope.core.limits import MIB
from injectscope.core.secrets import HIDDEN, environment_secrets, hide_secrets

Line = dict[str, Any]
LogTarget = PathName | Callable[[Line], object]
LONGEST_NAME = 128
"""A model writes a call's id and its tool's name, and could put any text there."""
REQUEST_KEYS: ContextVar[frozenset[str]] = ContextVar("request's keys", default=frozenset())
"""The credentials of the request that is being judged, which no line may hold."""
_KEY_START = 16
_LARGEST_BACKLOG = 16 * MIB
_SECONDS_FOR_A_LINE, _SECONDS_AT_EXIT = 0.05, 2
_NOUNS = {
    "call": "Calls",
    "output": "Outputs",
    "links": "Replies with links that could carry data",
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
    OFFERED = "offered"
    """Of a tool that is new or has changed."""


class DecisionLog:
    def __init__(self, target: LogTarget | None, with_content: bool) -> None:
        """Without a target, lines go to standard error."""
        self._with_content, self._has_failed = with_content, False
        self._counts: Counter[tuple[str, Effect]] = Counter()
        self._hide_secrets = functools.partial(hide_secrets, secrets=environment_secrets())
        self._write = target if callable(target) else _line_writer(target)

    def add(self, event: str, outcome: Effect, facts: Line, content: Line | None = None) -> None:
        """`content` is whatever may quote the conversation."""
        self._counts[event, outcome] += 1
        line = {"time": _now(), "event": event, "outcome": outcome.value}
        try:
            if content and self._with_content:
                facts = facts | _without_keys(content, self._hide_secrets)
            self._write(line | _without_keys(facts, _hide_request_keys))
            self._has_failed = False
        except Exception as error:  # A full disk must neither stop the agent nor open the gate.
            if not self._has_failed:
                with suppress(OSError):
                    to_standard_error(f"injectscope: decisions go unlogged: {describe(error)}")
            self._has_failed = True

    def summary(self) -> str:
        sentences = []
        for event, noun in _NOUNS.items():
            counts = [f"{n:,} {e}" for e in Effect if (n := self._counts[event, e])]
            sentences += [f"{noun}: {', '.join(counts)}."] * bool(counts)
        return " ".join(sentences) or "There was nothing to decide."


def _hide_request_keys(text: str) -> str:
    """A reason may quote only the start of a value, or quote it in lower case."""
    for key in REQUEST_KEYS.get():
        if (start := key[:_KEY_START]).lower() in text.lower():
            text = re.sub(rf"(?i){re.escape(key)}|{re.escape(start)}[\w.~+/=-]*", HIDDEN, text)
    return text


def _without_keys(value: Any, hide: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {hide(str(key)): _without_keys(item, hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_keys(item, hide) for item in value]
    return hide(value) if isinstance(value, str) else value


def _line_writer(name: PathName | None) -> Callable[[Line], object]:
    if name is None:
        return lambda line: to_standard_error(json.dumps(line))
    if not isinstance(name, str | os.PathLike):
        raise InputError("log must be a file's name, or a function that takes each line as a dict.")
    path = user_path(name).absolute()
    try:
        write = (
            _Pipe(lambda: os.open(path, os.O_WRONLY)).write if path.is_fifo() else _File(path).write
        )
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", name) from None
    return lambda line: write(json.dumps(line).encode() + b"\n")


class _File:
    """Each line is one write to a freshly opened file, so that it can be shared and rotated."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._is_torn = path, threading.Lock(), False
        self.write(b"")
        with suppress(OSError):  # A writer that was killed may have left half a line.
            if path.is_file():
                with path.open("rb") as file:
                    file.seek(-1, os.SEEK_END)
                    self._is_torn = file.read(1) != b"\n"

    def write(self, line: bytes) -> None:
        private = functools.partial(os.open, mode=0o600)
        with self._lock, open(self._path, "ab", buffering=0, opener=private) as file:
            line = b"\n" * self._is_torn + line
            if (written := file.write(line)) == len(line):
                self._is_torn = False
                return
            was_torn, self._is_torn = self._is_torn, True
            if (end := file.tell()) == os.fstat(file.fileno()).st_size:  # Nobody wrote since.
                file.truncate(end - written)
                self._is_torn = was_torn
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class _Pipe:
    """Writes on a thread of its own, so that a reader who stops cannot stop the gate."""

    def __init__(self, connect: Callable[[], int]) -> None:
        self._connect = connect
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._progress = threading.Condition()
        self._backlog = self._lost = 0
        self._process: int | None = None

    def write(self, line: bytes) -> None:
        with self._progress:
            if self._process != os.getpid():  # A fork has no copy of the thread.
                self._process, self._lines, self._backlog = os.getpid(), queue.SimpleQueue(), 0
                threading.Thread(target=self._drain, name="log", daemon=True).start()
                atexit.register(self._wait, _SECONDS_AT_EXIT)
            if self._backlog > _LARGEST_BACKLOG:
                self._lost += 1
                return
            is_behind, self._backlog = self._backlog > 0, self._backlog + len(line)
            self._lines.put(line)
        if not is_behind:
            self._wait(_SECONDS_FOR_A_LINE)

    def _wait(self, seconds: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: not self._backlog, seconds)

    def _drain(self) -> None:
        descriptor = None
        while True:
            line, lost = self._lines.get(), 0
            with self._progress:
                if self._lines.empty():  # The lines that were dropped came after this one.
                    lost, self._lost = self._lost, 0
            gap = json.dumps({"time": _now(), "event": "gap", "lines": lost}) + "\n"
            rest = memoryview(line + gap.encode() * bool(lost))
            try:
                descriptor = self._connect() if descriptor is None else descriptor
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
                lost = 0
            except OSError:
                lost += 1
            with self._progress:
                self._backlog, self._lost = self._backlog - len(line), self._lost + lost
                self._progress.notify_all()


_standard_error = _Pipe(lambda: 2)


def to_standard_error(line: str) -> None:
    """Without ever waiting long for whoever reads it."""
    try:
        may_block = sys.stderr.fileno() == 2 and not stat.S_ISREG(os.fstat(2).st_mode)
    except (AttributeError, OSError, ValueError):  # The program has put an object in its place.
        may_block = False
    if may_block:
        _standard_error.write(line.encode(errors="backslashreplace") + b"\n")
    else:
        print(line + "\n", end="", file=sys.stderr, flush=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
