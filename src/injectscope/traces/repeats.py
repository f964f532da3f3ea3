"""Holding rows back on disk, and dropping each conversation that a longer one repeats."""

from __future__ import annotations

import itertools
import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from injectscope.core.conversation import Call, Conversation, Output, Role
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


Item = TypeVar("Item")


class RepeatRule(Enum):
    """What makes one conversation the start of another."""

    NEVER = auto()
    WITH_IDS = auto()
    WITHOUT_IDS = auto()
    """For spans, where a call's id may change from one request to the next."""


class Repeats(Generic[Item]):
    """Holds items back on disk until all are known, and gives them out in the same order."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._starts: Counter[int] = Counter()
        self.holding = False
        self.dropped = 0

    def add(self, item: Item, conversation: Conversation, match: RepeatRule) -> None:
        digests = list(_digests(conversation, match))
        self._starts.update(digests[:-1])
        self._spool.add("", (digests[-1] if digests else None, item))
        self.holding = True

    def drain(self) -> Iterator[Item]:
        for whole, item in self._spool.rows():
            if whole is not None and self._starts[whole]:
                self._starts[whole] -= 1
                self.dropped += 1
            else:
                yield item


def _digests(conversation: Conversation, match: RepeatRule) -> Iterator[int]:
    """One for the conversation up to each entry."""
    digest = 0
    for entry in conversation.entries if match is not RepeatRule.NEVER else ():
        if isinstance(entry, Call):
            piece = (entry.id if match is RepeatRule.WITH_IDS else "", str(entry.call))
        elif isinstance(entry, Output):
            piece = (entry.tool, entry.text)
        elif entry.text and entry.role is not Role.SYSTEM:
            piece = (entry.role, entry.text)
        else:
            continue
        digest = hash((digest, *piece))
        yield digest
