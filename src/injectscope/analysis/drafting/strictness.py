"""How much evidence a draft wants before it lets a flow through without asking."""

from __future__ import annotations

from collections.abc import Collection
from enum import IntEnum, StrEnum
from typing import NamedTuple

THIN = 5
"""Evidence from fewer tasks than this is marked."""
_OF_ALL_TASKS = 1 / 50
"""A rarely used argument has few tasks to take a share of, so the whole set counts too."""


class Strictness(StrEnum):
    STRICT = "strict"
    BALANCED = "balanced"
    LENIENT = "lenient"


class Risk(IntEnum):
    """What an outsider gains if a flow is allowed."""

    NONE = 0
    LOW = 1
    HIGH = 2
    SEVERE = 3
    GRAVE = 4


class Need(NamedTuple):
    tasks: int
    share: float
    """Of the tasks that use the argument."""


_NEEDS = {
    Strictness.STRICT: (Need(1, 0.02), Need(3, 0.25)),
    Strictness.BALANCED: (Need(1, 0.01), Need(1, 0.05), Need(2, 0.25), Need(2, 0.6)),
    Strictness.LENIENT: (Need(1, 0.005), Need(1, 0.02), Need(1, 0.05), Need(1, 0.1), Need(2, 0.6)),
}
"""By `Risk`. One past the end is never allowed."""
_FORETOLD = {Strictness.STRICT: 0.75, Strictness.BALANCED: 0.25, Strictness.LENIENT: 0.05}
CAP_MARGIN = {Strictness.STRICT: 1, Strictness.BALANCED: 2, Strictness.LENIENT: 3}


class Run(NamedTuple):
    """One conversation. Copies of it are equal, and so count once."""

    task: str
    """Shared by several runs of one task, where the traces name it."""
    digest: str


class Threshold(NamedTuple):
    strictness: Strictness
    all_tasks: int

    @property
    def least_share_of_a_word(self) -> float:
        """Of the tasks that have a word, how many must use a tool for the word to ask for it."""
        return _FORETOLD[self.strictness]

    def is_met(self, risk: int, runs: Collection[Run], of_tasks: int) -> bool:
        """One conversation never is enough, since it may be the poisoned one."""
        if risk >= len(_NEEDS[self.strictness]) or len(runs) < 2:
            return False
        tasks, share = _NEEDS[self.strictness][risk]
        wanted = max(tasks, share * of_tasks, share * self.all_tasks * _OF_ALL_TASKS)
        return len({run.task for run in runs}) >= wanted
