"""Where gates keep what they have seen, so that it outlives a process and copies share it.

A store holds two things, and both expire: each conversation's rows, in order, and marks. A mark is
the digest of something that a later request may show again, and leads back to its conversation.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from injectscope.core.errors import InputError, StorageError, require
from injectscope.core.files import PathName, user_path
from injectscope.core.state import memory_file

KEPT_DAYS = 30.0
"""Counted from a conversation's last event."""
MOST_FOUND = 8
"""Conversations for one mark, the latest first."""
_DAY, _WAIT_SECONDS, _PURGE_SECONDS, _REST_SECONDS = 86_400, 5.0, 600, 0.5


class Memory(Protocol):
    """Every method raises `StorageError` when the store fails."""

    def read(self, conversation: str, start: int) -> list[str]:
        """Its rows from that position on."""

    def append(self, conversation: str, length: int, rows: Sequence[str]) -> bool:
        """Add them, unless somebody else has changed its length in the meantime."""

    def mark(self, conversation: str, marks: Collection[str]) -> None: ...

    def unmark(self, conversation: str, marks: Collection[str]) -> None: ...

    def find(self, marks: Collection[str]) -> dict[str, list[str]]:
        """The conversations of each mark that is known."""


def open_memory(place: PathName | None = None, days: float = KEPT_DAYS) -> Memory:
    """A SQLite file, by default in the user's state folder, or a `redis://` URL."""
    if isinstance(days, bool) or not isinstance(days, int | float) or not 0 < days < 100_000:
        raise InputError(f"The memory's days must be a number above 0, not {days!r:.40}.")
    if isinstance(place, str) and "://" in place:
        return RedisMemory(place, days * _DAY)
    path = memory_file() if place is None else user_path(place)
    return SqliteMemory(path, days * _DAY)


class WatchedMemory:
    """Says once that its store fails, and lets it rest, so that not every request waits for it."""

    def __init__(self, memory: Memory, notify: Callable[[str], object]) -> None:
        self._memory, self.notify = memory, notify
        self._failure, self._retry_at, self._lock = "", 0.0, threading.Lock()

    @contextmanager
    def _watching(self, *, writes: bool = False) -> Iterator[Memory]:
        if time.monotonic() < self._retry_at:
            raise StorageError(self._failure)
        try:
            yield self._memory
        except StorageError as error:
            with self._lock:
                before, self._failure = self._failure, str(error)
                self._retry_at = time.monotonic() + _REST_SECONDS
            if not before:
                self.notify(f"THE MEMORY HAS FAILED. {error} Rules that need it cannot tell.")
            raise
        if writes and self._failure:  # A full disk can still be read.
            self._failure = ""
            self.notify("The memory works again.")

    def read(self, conversation: str, start: int) -> list[str]:
        with self._watching() as memory:
            return memory.read(conversation, start)

    def append(self, conversation: str, length: int, rows: Sequence[str]) -> bool:
        with self._watching(writes=True) as memory:
            return memory.append(conversation, length, rows)

    def mark(self, conversation: str, marks: Collection[str]) -> None:
        with self._watching(writes=True) as memory:
            memory.mark(conversation, marks)

    def unmark(self, conversation: str, marks: Collection[str]) -> None:
        with self._watching() as memory:
            memory.unmark(conversation, marks)

    def find(self, marks: Collection[str]) -> dict[str, list[str]]:
        with self._watching() as memory:
            return memory.find(marks)


class SqliteMemory:
    """Threads and the processes of one machine may share it."""

    _SCHEMA = """
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        PRAGMA secure_delete = ON;
        CREATE TABLE IF NOT EXISTS conversations (
            id TEXT PRIMARY KEY, length INTEGER, expires REAL) WITHOUT ROWID;
        CREATE TABLE IF NOT EXISTS rows (
            conversation TEXT, position INTEGER, row TEXT, PRIMARY KEY (conversation, position));
        CREATE TABLE IF NOT EXISTS marks (
            mark TEXT, conversation TEXT, made REAL, PRIMARY KEY (mark, conversation));
        CREATE INDEX IF NOT EXISTS by_expiry ON conversations (expires);
        CREATE INDEX IF NOT EXISTS by_conversation ON marks (conversation);
        CREATE INDEX IF NOT EXISTS by_time ON marks (mark, made);
    """

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds = path.absolute(), seconds
        self._lock, self._process = threading.Lock(), 0
        self._next_purge = 0.0
        with self._connection() as database:
            self._purge_now_and_then(database)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._process != os.getpid():  # A connection must not cross a fork.
                    self._database, self._process = self._connect(), os.getpid()
                with self._database:
                    yield self._database
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(
                f"{self._path}: the gate's memory cannot be used: {cause}."
            ) from None

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)  # SQLite gives its other files the same mode.
        database = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
        for is_last in (*[False] * 20, True):
            try:
                database.executescript(self._SCHEMA)
                break
            except sqlite3.OperationalError as error:  # Turning WAL on does not wait for a lock.
                if is_last or "locked" not in str(error):
                    raise
                time.sleep(0.05)
        return database

    def _purge_now_and_then(self, database: sqlite3.Connection) -> None:
        if (now := time.time()) >= self._next_purge:
            self._next_purge = now + min(_PURGE_SECONDS, self._seconds)
            expired = database.execute("SELECT id FROM conversations WHERE expires < ?", (now,))
            self._forget(database, expired.fetchall())

    def _forget(self, database: sqlite3.Connection, ids: list[tuple[str]]) -> None:
        if ids:
            database.executemany("DELETE FROM rows WHERE conversation = ?", ids)
            database.executemany("DELETE FROM marks WHERE conversation = ?", ids)
            database.executemany("DELETE FROM conversations WHERE id = ?", ids)

    def read(self, conversation: str, start: int) -> list[str]:
        query = (
            "SELECT row FROM rows JOIN conversations ON id = conversation "
            "WHERE conversation = ? AND position >= ? AND expires >= ? ORDER BY position"
        )
        with self._connection() as database:
            return [row for (row,) in database.execute(query, (conversation, start, time.time()))]

    def append(self, conversation: str, length: int, rows: Sequence[str]) -> bool:
        with self._connection() as database:
            if self._renew(database, conversation) != length:
                return False
            numbered = ((conversation, n, row) for n, row in enumerate(rows, length))
            database.executemany("INSERT INTO rows VALUES (?, ?, ?)", numbered)
            lengthen = "UPDATE conversations SET length = ? WHERE id = ?"
            database.execute(lengthen, (length + len(rows), conversation))
            self._purge_now_and_then(database)
        return True

    def _renew(self, database: sqlite3.Connection, conversation: str) -> int:
        """Begin to write, put the conversation's expiry off, and give its length."""
        database.execute("BEGIN IMMEDIATE")
        query, now = "SELECT length, expires FROM conversations WHERE id = ?", time.time()
        length, expires = database.execute(query, (conversation,)).fetchone() or (0, now)
        if expires < now:
            self._forget(database, [(conversation,)])
            length = 0
        renewed = conversation, length, now + self._seconds
        database.execute("INSERT OR REPLACE INTO conversations VALUES (?, ?, ?)", renewed)
        return int(length)

    def mark(self, conversation: str, marks: Collection[str]) -> None:
        with self._connection() as database:
            self._renew(database, conversation)
            made = ((mark, conversation, time.time()) for mark in marks)
            database.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", made)

    def unmark(self, conversation: str, marks: Collection[str]) -> None:
        with self._connection() as database:
            pairs = ((mark, conversation) for mark in marks)
            database.executemany("DELETE FROM marks WHERE mark = ? AND conversation = ?", pairs)

    def find(self, marks: Collection[str]) -> dict[str, list[str]]:
        query = (
            "SELECT conversation FROM marks JOIN conversations ON id = conversation "
            f"WHERE mark = ? AND expires >= ? ORDER BY made DESC LIMIT {MOST_FOUND}"
        )
        with self._connection() as database:
            now = time.time()
            found = {m: [id for (id,) in database.execute(query, (m, now))] for m in marks}
        return {mark: ids for mark, ids in found.items() if ids}


class RedisMemory:
    """For copies on several machines. A mark expires on its own, counted from when it was made."""

    _APPEND = """
        if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return 0 end
        for n = 3, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[n]) end
        redis.call('PEXPIRE', KEYS[1], ARGV[2])
        return 1
    """

    def __init__(self, url: str, seconds: float) -> None:
        require("redis", extra="redis", purpose="A memory in Redis")
        import redis

        self._errors, self._milliseconds = (redis.RedisError, OSError), int(seconds * 1000)
        self._server = url.rpartition("@")[2].partition("?")[0]  # Without its password.
        try:
            self._client = redis.Redis.from_url(
                url,
                password=os.environ.get("INJECTSCOPE_REDIS_PASSWORD") or None,
                decode_responses=True,
                socket_timeout=_WAIT_SECONDS,
                socket_connect_timeout=_WAIT_SECONDS,
            )
        except ValueError:
            raise InputError("The memory is a SQLite file, or redis://HOST:PORT/DB.") from None
        self._append = self._client.register_script(self._APPEND)
        self.append("", 0, ())  # A server that is only read from would fail later.

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            reason = f"the gate's memory cannot be used: {str(error).rstrip('.')}."
            raise StorageError(f"{self._server}: {reason}") from None

    def read(self, conversation: str, start: int) -> list[str]:
        with self._asking():
            rows = self._client.lrange(f"injectscope:rows:{conversation}", start, -1)
            return [str(row) for row in rows]

    def append(self, conversation: str, length: int, rows: Sequence[str]) -> bool:
        with self._asking():
            key = f"injectscope:rows:{conversation}"
            return bool(self._append([key], [length, self._milliseconds, *rows]))

    def mark(self, conversation: str, marks: Collection[str]) -> None:
        with self._asking(), self._client.pipeline(transaction=False) as batch:
            for key in (f"injectscope:mark:{mark}" for mark in marks):
                batch.zadd(key, {conversation: time.time()})
                batch.zremrangebyscore(key, 0, time.time() - self._milliseconds / 1000)
                batch.pexpire(key, self._milliseconds)
            batch.execute()

    def unmark(self, conversation: str, marks: Collection[str]) -> None:
        with self._asking(), self._client.pipeline(transaction=False) as batch:
            for mark in marks:
                batch.zrem(f"injectscope:mark:{mark}", conversation)
            batch.execute()

    def find(self, marks: Collection[str]) -> dict[str, list[str]]:
        with self._asking(), self._client.pipeline(transaction=False) as batch:
            for mark in marks:
                batch.zrange(f"injectscope:mark:{mark}", 0, MOST_FOUND - 1, desc=True)
            return {mark: ids for mark, ids in zip(marks, batch.execute(), strict=True) if ids}
