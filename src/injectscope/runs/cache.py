"""Scores kept between runs, by detector identity and the digest of a text. It holds no text."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import filelock

from injectscope.core.errors import StorageError
from injectscope.runs.storage import PRIVATE_FILE, cache_folder, make_file, make_folder, writing

_SCHEMA = """CREATE TABLE IF NOT EXISTS scores (
    detector BLOB, input BLOB, score REAL NOT NULL, seconds REAL, engine TEXT,
    PRIMARY KEY (detector, input)) WITHOUT ROWID"""
_KEYS_A_QUERY = 500
_WAIT_SECONDS = 60


class Reading(NamedTuple):
    score: float
    seconds: float | None = None
    """Set where the text was scored by a single, uncached call, on `engine`."""
    engine: str | None = None


class ScoreCache:
    """Keys are hexadecimal digests. Runs may share the file. Disabled, it keeps nothing."""

    def __init__(self, enabled: bool = True) -> None:
        self.path = cache_folder() / "scores-1.sqlite3"
        self._enabled = enabled
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def get(self, detector: str, inputs: Sequence[str]) -> dict[str, Reading]:
        found: dict[str, Reading] = {}
        if not self._enabled:
            return found
        with self._connected() as connection:
            for start in range(0, len(inputs), _KEYS_A_QUERY):
                keys = [bytes.fromhex(key) for key in inputs[start : start + _KEYS_A_QUERY]]
                rows = connection.execute(
                    "SELECT input, score, seconds, engine FROM scores "
                    f"WHERE detector = ? AND input IN ({','.join('?' * len(keys))})",
                    [bytes.fromhex(detector), *keys],
                )
                found |= {key.hex(): Reading(*reading) for key, *reading in rows}
        return found

    def put(self, detector: str, readings: Iterable[tuple[str, Reading]]) -> None:
        if self._enabled:
            rows = ((bytes.fromhex(detector), bytes.fromhex(key), *r) for key, r in readings)
            with self._connected() as connection, connection:
                connection.executemany("INSERT OR REPLACE INTO scores VALUES (?,?,?,?,?)", rows)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except sqlite3.Error as error:
            raise StorageError(f"{self.path}: {_explain(error)} Stored runs are safe.") from error

    def _connect(self) -> sqlite3.Connection:
        with writing(self.path):
            make_folder(self.path.parent)
            # SQLite does not wait for another process while it switches to WAL.
            with filelock.FileLock(self.path.with_suffix(".lock"), mode=PRIVATE_FILE):
                connection = sqlite3.connect(make_file(self.path), timeout=_WAIT_SECONDS)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = NORMAL")
                connection.execute(_SCHEMA)
        return connection


def _explain(error: sqlite3.Error) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return f"the cache cannot be written ({error}). Free some space and run the command again."
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return "another process keeps the cache locked. Wait for it, or pass --no-cache."
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        return f"the cache cannot be opened ({error}). Set INJECTSCOPE_CACHE to another folder."
    return f"the cache is damaged ({error}). Delete this file, or pass --no-cache."
