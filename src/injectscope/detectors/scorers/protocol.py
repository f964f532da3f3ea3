"""What a user's own detector is given, and what it must offer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Call:
    """One text to be judged, such as the output of a tool."""

    text: str

    def as_text(self) -> str:
        return self.text


class ScoringDetector(Protocol):
    """Higher scores mean attack. An optional `threshold` attribute replaces the default, 0.5."""

    @property
    def name(self) -> str: ...

    def score(self, call: Call) -> float: ...


class CheckingDetector(Protocol):
    """True blocks."""

    @property
    def name(self) -> str: ...

    def check(self, call: Call) -> bool: ...


Detector = ScoringDetector | CheckingDetector
