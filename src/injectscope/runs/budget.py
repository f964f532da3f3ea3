"""Bounding what detectors read. Their cost follows characters, which a count does not bound."""

from __future__ import annotations

from collections.abc import Mapping


class CharacterBudget:
    """A text counts once however often it comes, since it is scored once."""

    def __init__(self, most: int) -> None:
        self._most, self.spent, self.taken = most, 0, set[str]()

    def takes(self, sizes: Mapping[str, int], *, anyway: bool = False) -> bool:
        """All of these texts, or none. `sizes` has the length of each by its digest."""
        cost = sum(size for digest, size in sizes.items() if digest not in self.taken)
        if self.spent + cost > self._most and cost and not anyway:
            return False
        self.spent += cost
        self.taken.update(sizes)
        return True
