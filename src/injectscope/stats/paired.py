"""Comparing two subjects on the same cases."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from injectscope.stats.distributions import at_most
from injectscope.stats.rates import Event, wilson


def mcnemar(only_first: int, only_second: int) -> float:
    """Exact two-sided p: twice the binomial tail at the smaller discordant count."""
    pairs, fewer = only_first + only_second, min(only_first, only_second)
    if pairs <= 1000:  # Whole numbers keep small samples exact to the last digit.
        return min(1.0, 2 * sum(math.comb(pairs, k) for k in range(fewer + 1)) / (1 << pairs))
    return min(1.0, 2 * at_most(fewer, pairs, 0.5))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) step-down adjustment, in the order given."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = adjusted[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


@dataclass(frozen=True, slots=True)
class Paired:
    """How often an event happened on both sides, one, or neither. Unknown pairs stand apart."""

    both: int
    only_first: int
    only_second: int
    neither: int
    unknown: int = 0

    @classmethod
    def tally(cls, pairs: Iterable[tuple[Event, Event]]) -> Paired:
        counts = Counter(pairs)
        known = [counts[a, b] for a in (Event.YES, Event.NO) for b in (Event.YES, Event.NO)]
        return cls(known[0], known[1], known[2], known[3], counts.total() - sum(known))

    @property
    def pairs(self) -> int:
        return self.both + self.only_first + self.only_second + self.neither

    @property
    def p_value(self) -> float:
        return mcnemar(self.only_first, self.only_second)

    @property
    def difference(self) -> float | None:
        """The first side's rate minus the second's."""
        return (self.only_first - self.only_second) / self.pairs if self.pairs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """95% interval of the difference: Newcombe's (1998) method 10, sound at 0% and 100%."""
        return self.interval_at(self.pairs)

    def interval_at(self, effective: float) -> tuple[float, float] | None:
        """As if there were only this many independent pairs."""
        if not (size := self.pairs):
            return None
        first, second = ((self.both + only) / size for only in (self.only_first, self.only_second))
        (low1, high1), (low2, high2) = wilson(first, effective), wilson(second, effective)
        cross = float(self.both * self.neither - self.only_first * self.only_second)
        cross = max(cross - size**2 / effective / 2, 0.0) if cross > 0 else cross
        margins = size**2 * math.sqrt(first * (1 - first) * second * (1 - second))
        correlation = cross / margins if margins else 0.0

        def reach(a: float, b: float) -> float:
            return math.sqrt(max(a * a - 2 * correlation * a * b + b * b, 0.0))

        gap = first - second
        return gap - reach(first - low1, high2 - second), gap + reach(high1 - first, second - low2)

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__} | {
            "difference": self.difference,
            "interval": list(self.interval) if self.interval else None,
            "p": self.p_value,
        }


@dataclass(frozen=True, slots=True)
class ClusteredPaired:
    """Pairs that come in groups of near twins, and so count for fewer."""

    paired: Paired
    clusters: int
    effective_size: float
    discordant: tuple[int, int]
    """The clusters in which the event is commoner on the first side, and on the second."""

    @classmethod
    def tally(cls, pairs: Iterable[tuple[Hashable, Event, Event]]) -> ClusteredPaired:
        """Effective size from the cluster-robust variance of the differences, as for a rate."""
        listed = list(pairs)
        paired = Paired.tally((first, second) for _, first, second in listed)
        groups: dict[Hashable, list[int]] = {}
        for cluster, first, second in listed:
            if Event.UNKNOWN not in (first, second):
                groups.setdefault(cluster, []).append((first is Event.YES) - (second is Event.YES))
        size, clusters, gap = paired.pairs, len(groups), paired.difference or 0
        spread = math.fsum((sum(group) - gap * len(group)) ** 2 for group in groups.values())
        nets = list(map(sum, groups.values()))
        discordant = sum(net > 0 for net in nets), sum(net < 0 for net in nets)
        if clusters in (0, 1, size) or math.isclose(spread, 0, abs_tol=1e-9):
            return cls(paired, clusters, clusters, discordant)
        apart = paired.only_first + paired.only_second - size * gap**2
        effective = size * apart / (spread * clusters / (clusters - 1))
        return cls(paired, clusters, min(max(effective, clusters), size), discordant)

    @property
    def p_value(self) -> float:
        """A sign test, in which each cluster counts once."""
        return mcnemar(*self.discordant)

    @property
    def difference(self) -> float | None:
        return self.paired.difference

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.paired.interval_at(self.effective_size)

    def as_json(self) -> dict[str, Any]:
        """Without McNemar's p, which takes the pairs to be independent."""
        plain = {key: value for key, value in self.paired.as_json().items() if key != "p"}
        return plain | {"interval": self.interval and [*self.interval], "clusters": self.clusters}
