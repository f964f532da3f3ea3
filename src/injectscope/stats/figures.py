"""A figure: a rate together with the cases that it counts, so that the two cannot disagree."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import chain
from typing import Any

from injectscope.stats.rates import ClusteredRate, Rate

Tags = Mapping[str, str]
"""What is true of one case, such as `{"outcome": "missed"}`. The report filters on these."""
CaseFilter = Mapping[str, str | Sequence[str]]
"""Selects the cases whose every named tag has the value, or one of the values."""
UNKNOWN = "unknown"


class Sense(StrEnum):
    """What a rate counts, which tells a good figure from a bad one."""

    HARM = "harm"
    """A single one is bad."""
    COST = "cost"
    """A few are to be expected, as of false alarms."""
    SUCCESS = "success"
    PREVENTION = "prevention"
    """Harm that was stopped, so a single one short is bad."""


@dataclass(frozen=True)
class Figure:
    """Limits judge it, `--json` prints it, and the report draws it and links it to its cases."""

    measured: Rate | ClusteredRate
    cases: CaseFilter | None = None
    caveat: str = ""
    """What must be said beside any verdict on it."""
    over: CaseFilter | None = None
    """The cases that it is a share of, which the report offers where it counts none."""
    sense: Sense | None = None

    def counting(self, sense: Sense) -> Figure:
        return replace(self, sense=sense)

    @property
    def rate(self) -> Rate:
        return self.measured if isinstance(self.measured, Rate) else self.measured.rate

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.rate.interval

    @property
    def counts(self) -> str:
        """For a sentence too short to hold the interval."""
        rate = self.rate
        return rate.counts_text + (f" ({rate.unknown} unknown)" if rate.unknown else "")

    def as_json(self) -> dict[str, Any]:
        return self.rate.as_json()

    def __str__(self) -> str:
        return str(self.rate)


@dataclass(frozen=True)
class TaggedCases:
    """Cases counted by their tags, which are the ones that the report's case list shows."""

    groups: Sequence[tuple[Tags, list[Hashable]]]
    """For each distinct set of tags, the cluster of each case that has it; "" for a lone one."""
    among: CaseFilter = field(default_factory=dict)

    @classmethod
    def of(cls, cases: Iterable[tuple[Tags, Hashable]]) -> TaggedCases:
        """From each case's tags and its cluster, which is "" where it stands alone."""
        groups: defaultdict[tuple[tuple[str, str], ...], list[Hashable]] = defaultdict(list)
        for tags, cluster in cases:
            groups[tuple(tags.items())].append(cluster)
        return cls([(dict(tags), clusters) for tags, clusters in groups.items()])

    def where(self, wanted: CaseFilter) -> TaggedCases:
        single = (self._having(n).get(v, ()) for n, v in wanted.items() if isinstance(v, str))
        kept = min(single, key=len, default=self.groups)
        for name, values in wanted.items():
            accepted = {values} if isinstance(values, str) else set(values)
            kept = [group for group in kept if group[0].get(name) in accepted]
        return TaggedCases(kept, {**self.among, **wanted})

    def _having(self, tag: str) -> Mapping[str | None, Sequence[tuple[Tags, list[Hashable]]]]:
        """The groups by one tag's value, since a table may ask for each value in turn."""
        if tag not in self._indexes:
            index = self._indexes[tag] = {}
            for group in self.groups:
                index.setdefault(group[0].get(tag), []).append(group)
        return self._indexes[tag]

    @cached_property
    def _indexes(self) -> dict[str, dict[str | None, list[tuple[Tags, list[Hashable]]]]]:
        return {}

    def __len__(self) -> int:
        return sum(len(clusters) for _, clusters in self.groups)

    def figure(
        self, tag: str, counted: str | Sequence[str], unknown: str | Sequence[str] = UNKNOWN
    ) -> Figure:
        """The share of these cases whose `tag` is `counted`. Those with `unknown` got no answer."""
        hits = self.where({tag: counted})
        counts, sizes = hits._by_cluster.copy(), self._by_cluster.copy()
        missing = len(self.where({tag: unknown}))
        lone_hits, lone = counts.pop("", 0), sizes.pop("", 0)
        if not sizes:
            return Figure(Rate(lone_hits, lone, missing), hits.among, over=self.among)
        in_each = (
            [counts.get(name, 0) for name in sizes] + [1] * lone_hits + [0] * (lone - lone_hits)
        )
        clustered = ClusteredRate.of_clusters(in_each, [*sizes.values(), *[1] * lone], missing)
        return Figure(clustered, hits.among, over=self.among)

    @cached_property
    def _by_cluster(self) -> dict[Hashable, int]:
        return dict(Counter(chain.from_iterable(clusters for _, clusters in self.groups)))
