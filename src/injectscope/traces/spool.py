"""Grouping more rows than memory holds, in a temporary database that only its owner can read."""

from __future__ import annotations

import itertools
import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from injectscope.core.errors import StorageError


class Spool:
    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        self._numbers: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._numbers)

    def add(self, group: str, row: Any) -> None:
        with _storing():
            if self._database is None:
                self._database = sqlite3.connect("", check_same_thread=False)
                self._database.execute("CREATE TABLE rows (grp INTEGER, row BLOB)")
                self._database.execute("CREATE INDEX by_group ON rows (grp)")
            number = self._numbers.setdefault(group, len(self._numbers))
            self._database.execute("INSERT INTO rows VALUES (?, ?)", (number, pickle.dumps(row)))

    def groups(self) -> Iterator[list[Any]]:
        """Groups, and the rows in each, come in the order in which they were first added."""
        for _, rows in itertools.groupby(self._stored(), lambda found: found[0]):
            yield [pickle.loads(row) for _, row in rows]

    def rows(self) -> Iterator[Any]:
        return (pickle.loads(row) for _, row in self._stored())

    def _stored(self) -> Iterator[tuple[int, bytes]]:
        if self._database:
            with _storing():
                query = self._database.execute("SELECT grp, row FROM rows ORDER BY grp, rowid")
                while found := query.fetchone():
                    yield found

    def close(self) -> None:
        if self._database:
            self._database.close()


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StorageError(f"Traces cannot be sorted in TMPDIR: {error}.") from None
