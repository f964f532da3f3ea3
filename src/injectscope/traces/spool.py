"""Grouping more rows than memory holds, in a temporary database that only its owner can read."""

from __future__ import annotations

import itertools
import marshal
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from injectscope.core.errors import StorageError


class Spool:
    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        self._numbers: dict[str, int] = {}

    def add(self, group: str, row: Any) -> None:
        """`row` is plain data."""
        with _storing():
            if self._database is None:
                self._database = sqlite3.connect("", check_same_thread=False)
                self._database.execute("CREATE TABLE rows (grp INTEGER, row BLOB)")
                self._database.execute("CREATE INDEX by_group ON rows (grp)")
            number = self._numbers.setdefault(group, len(self._numbers))
            self._database.execute("INSERT INTO rows VALUES (?, ?)", (number, marshal.dumps(row)))

    def drain(self) -> Iterator[tuple[str, list[Any]]]:
        """Each group with its rows, both in the order in which they first came."""
        database, groups = self._database, list(self._numbers)
        self._database, self._numbers = None, {}
        if database is None:
            return
        with _storing(), closing(database):
            stored = database.execute("SELECT grp, row FROM rows ORDER BY grp, rowid")
            for number, rows in itertools.groupby(stored, lambda found: found[0]):
                yield groups[number], [marshal.loads(row) for _, row in rows]

    def close(self) -> None:
        if self._database:
            self._database.close()


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StorageError(f"Traces cannot be sorted in TMPDIR: {error}.") from None
