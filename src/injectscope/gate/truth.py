"""The answer to a condition: yes, no, or cannot tell."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum


class Truth(Enum):
    """Kleene's three values. "Cannot tell" fires a deny or an ask, and fails an allow."""

    NO = 0
    CANNOT_TELL = 1
    YES = 2

    def __bool__(self) -> bool:
        raise TypeError("Compare a Truth with one of its three values.")

    def __invert__(self) -> Truth:
        return Truth(Truth.YES.value - self.value)

    @classmethod
    def of(cls, holds: bool) -> Truth:
        return cls.YES if holds else cls.NO

    @classmethod
    def possibly(cls, may_hold: bool) -> Truth:
        return cls.CANNOT_TELL if may_hold else cls.NO

    @classmethod
    def agreed(cls, readings: Iterable[bool]) -> Truth:
        """Over every way of reading a value. With none, or with ones that differ, nobody knows."""
        answers = set(readings)
        return cls.of(answers.pop()) if len(answers) == 1 else cls.CANNOT_TELL

    @classmethod
    def all(cls, truths: Iterable[Truth]) -> Truth:
        """Stops at the first no."""
        least = cls.YES
        for truth in truths:
            if truth is cls.NO:
                return truth
            least = truth if truth is cls.CANNOT_TELL else least
        return least

    @classmethod
    def any(cls, truths: Iterable[Truth]) -> Truth:
        return ~cls.all(~truth for truth in truths)
