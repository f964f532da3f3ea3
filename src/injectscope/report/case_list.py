"""A section's cases as compact JSON, which the page's script filters and shows a few at a time."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from injectscope.report.section import CaseEntry, Passage, Tone
from injectscope.stats.figures import CaseFilter

MAX_CASES = 100_000
MAX_CHARACTERS = 16_000_000
"""Both limits hold for each of three ranks apart, so that passes never crowd out failures."""
_RANKS = {Tone.BAD: 0, Tone.WARN: 1}


@dataclass
class _Rank:
    entries: list[list[Any]] = field(default_factory=list)
    characters: int = 0


class CaseList:
    def __init__(self, entries: Iterable[CaseEntry]) -> None:
        self._strings: dict[str, int] = {}
        self._tag_sets: dict[tuple[tuple[str, str], ...], int] = {}
        self._sizes: Counter[int] = Counter()
        self._ranks = [_Rank(), _Rank(), _Rank()]
        self.total = self.left_out = self.without_text = 0
        for entry in entries:
            self._add(entry)

    def as_json(self) -> dict[str, Any]:
        return {
            "strings": list(self._strings),
            "tagSets": list(self._tag_sets),
            "sizes": list(self._sizes.values()),
            "cases": [entry for rank in self._ranks for entry in rank.entries],
        }

    def count(self, wanted: CaseFilter) -> int:
        """How many cases the filter selects, with those that the page leaves out."""
        fitting = (
            self._holding[name, values]
            if isinstance(values, str)
            else set().union(*(self._holding[name, value] for value in values))
            for name, values in wanted.items()
        )
        if not (smallest_first := sorted(fitting, key=len)):
            return self.total
        return sum(map(self._sizes.__getitem__, set.intersection(*smallest_first)))

    @functools.cached_property
    def _holding(self) -> defaultdict[tuple[str, str], set[int]]:
        """For each tag and value, the numbers of the tag sets that hold it."""
        holding = defaultdict(set)
        for tags, number in self._tag_sets.items():
            for tag in tags:
                holding[tag].add(number)
        return holding

    def _add(self, entry: CaseEntry) -> None:
        self.total += 1
        tags = self._tag_sets.setdefault(tuple(entry.tags.items()), len(self._tag_sets))
        self._sizes[tags] += 1
        rank = self._ranks[_RANKS.get(entry.tone, 2)]
        if len(rank.entries) == MAX_CASES:
            self.left_out += 1
            return
        added = sum(len(p.text) for p in entry.passages if p.text not in self._strings)
        passages = []
        if rank.characters + added > MAX_CHARACTERS:
            self.without_text += 1
        else:
            rank.characters += added
            passages = [self._passage(passage) for passage in entry.passages]
        rank.entries.append(
            [entry.id, self._number(entry.headline), tags, self._number(entry.tone), passages]
        )

    def _passage(self, passage: Passage) -> list[Any]:
        label, text = self._number(passage.label), self._number(passage.text)
        stands_out = [self._number(passage.verdict), passage.tone] if passage.verdict else []
        return [label, text, sorted(passage.marks), int(passage.beside_previous), *stands_out]

    def _number(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))
