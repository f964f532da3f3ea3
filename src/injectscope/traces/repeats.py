"""Dropping each conversation that a longer one repeats, as in a log of requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from typing import Generic, TypeVar

from injectscope.core.conversation import Call, Conversation, Output, Role
from injectscope.traces.spool import Spool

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
