"""A section's cases as compact JSON for the page's script, and the links from figures to them."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from injectscope.core.text import plural
from injectscope.report.section import CaseEntry, Cell, Passage, Tone
from injectscope.stats.figures import CaseFilter, Sense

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
        layout = "beside" if passage.beside_previous else "copy" if passage.to_copy else ""
        return [label, text, sorted(passage.marks), layout, *stands_out]

    def _number(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))


_NUMBER = re.compile(r"(?<!\S)\d[\d,.]*(?![^\s/])")
_SURROGATE = re.compile("[\ud800-\udfff]")


class CaseLink(NamedTuple):
    address: str
    offer: str = ""
    """The link's own words, where the figure's number is not that of the cases behind it."""


def link_of(cell: Cell, lists: Sequence[CaseList], here: int) -> CaseLink | None:
    """`lists` holds each section's cases, and `here` is the place of the cell's own section."""
    if cell.cases is None:
        return None
    part, figure, wanted = cell.part or here, cell.figure, cell.cases
    if figure and not figure.rate.count and figure.over is not None:
        wanted = figure.over
    if not (opened := lists[part].count(wanted)):
        return None
    return CaseLink(_address(part, wanted), _offer(cell, opened))


def _offer(cell: Cell, opened: int) -> str:
    if cell.figure is None:
        stated = _NUMBER.search(cell.text)
        is_true = stated is None or stated[0].replace(",", "") == str(opened)
        return "" if is_true else f"see {plural(opened, 'case')}"
    rate = cell.figure.rate
    if opened == rate.count:
        return ""
    if opened != rate.of:
        return f"see {plural(opened, 'related case')}"
    is_wanted = cell.figure.sense in (Sense.SUCCESS, Sense.PREVENTION)
    if is_wanted and not rate.count and not rate.unknown:
        return f"see the {opened:,} missed"
    return f"see all {opened:,}" if opened > 1 else "see the 1 case"


def _address(part: int, wanted: CaseFilter) -> str:
    """As the page's script reads it. An address cannot hold a lone surrogate."""
    pairs = [
        (_SURROGATE.sub("\ufffd", f"tag.{name}"), _SURROGATE.sub("\ufffd", value))
        for name, values in wanted.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
    return f"#cases-{part}?{urlencode(pairs)}".removesuffix("?")
