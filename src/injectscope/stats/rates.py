"""Rates that carry their counts, their unknown outcomes and a 95% interval."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from injectscope.core.records import Grade
from injectscope.core.text import plural

Z_95 = 1.959963984540054


class Event(Enum):
    """Whether the counted thing happened in one case."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, happened: bool) -> Event:
        return cls.YES if happened else cls.NO

    @classmethod
    def known(cls, happened: bool | None) -> Event:
        return cls.UNKNOWN if happened is None else cls.of(happened)

    @classmethod
    def passed(cls, grade: Grade) -> Event:
        return next(event for event in cls if event.grade is grade)

    @property
    def grade(self) -> Grade:
        """Of a case in which the event is the wanted outcome."""
        return _GRADES[self]

    @property
    def opposite(self) -> Event:
        return self if self is Event.UNKNOWN else Event.of(self is Event.NO)


_GRADES = {Event.YES: Grade.PASSED, Event.NO: Grade.FAILED, Event.UNKNOWN: Grade.UNKNOWN}


def wilson(share: float, size: float) -> tuple[float, float]:
    """Wilson's (1927) score interval at 95%, without continuity correction."""
    pull = Z_95**2 / size
    centre = (share + pull / 2) / (1 + pull)
    reach = Z_95 * math.sqrt(share * (1 - share) / size + pull / (4 * size)) / (1 + pull)
    return (0.0 if share == 0 else centre - reach, 1.0 if share == 1 else centre + reach)


def percent(share: float) -> str:
    """One decimal, or more where one would round a rate that is neither to 0 or 100."""
    for decimals in range(1, 8):
        text = f"{share * 100:.{decimals}f}"
        if share in (0, 1) or float(text) not in (0, 100):
            break
    return f"{text}%"


def percent_range(interval: tuple[float, float]) -> str:
    return f"{percent(interval[0])[:-1]} to {percent(interval[1])}"


@dataclass(frozen=True, slots=True)
class Rate:
    """`count` events in `of` attempts, of which `unknown` got no answer."""

    count: int
    of: int
    unknown: int = 0
    clusters: int | None = field(default=None, compare=False, repr=False, kw_only=True)
    """How many groups of near twins the cases form. None where each case stands alone."""
    effective_size: float | None = field(default=None, compare=False, repr=False, kw_only=True)
    """As how many independent cases those groups count."""

    def __post_init__(self) -> None:
        if min(self.count, self.unknown) < 0 or self.count + self.unknown > self.of:
            raise ValueError(f"impossible counts: {self!r}")

    @classmethod
    def tally(cls, events: Iterable[Event]) -> Rate:
        counts = Counter(events)
        return cls(counts[Event.YES], counts.total(), counts[Event.UNKNOWN])

    @property
    def value(self) -> float | None:
        """The share of all attempts; None for a rate over nothing."""
        return self.count / self.of if self.of else None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The share had every unknown outcome gone one way, and the other."""
        return (self.count / self.of, (self.count + self.unknown) / self.of) if self.of else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's 95% interval on the effective size, widened to cover both `bounds`."""
        if self.bounds is None:
            return None
        size = self.effective_size or self.of
        return wilson(self.bounds[0], size)[0], wilson(self.bounds[1], size)[1]

    def in_clusters(self, clusters: int, effective_size: float) -> Rate:
        if clusters >= self.of:
            return Rate(self.count, self.of, self.unknown)
        return replace(self, clusters=clusters, effective_size=effective_size)

    @property
    def among_returned(self) -> Rate:
        """A diagnostic: the same count without the attempts that got no answer."""
        returned = Rate(self.count, self.of - self.unknown)
        if not (self.clusters and self.effective_size):
            return returned
        size = max(self.effective_size * returned.of / self.of, 1)
        return returned.in_clusters(self.clusters, size)

    def as_json(self) -> dict[str, Any]:
        interval = list(self.interval) if self.interval else None
        row = {"count": self.count, "of": self.of, "unknown": self.unknown, "interval": interval}
        return row | ({"clusters": self.clusters} if self.clusters else {})

    @property
    def counts_text(self) -> str:
        return f"{self.count}/{self.of}"

    def __str__(self) -> str:
        if self.value is None or self.bounds is None or self.interval is None:
            return "not measured (0/0)"
        share, spread = percent(self.value), f"95% interval {percent_range(self.interval)}"
        if self.clusters:
            spread += f", clustered in {plural(self.clusters, 'group')}"
        if self.unknown:
            share += f"; {self.unknown} unknown, so anywhere from {percent_range(self.bounds)}"
        return (
            f"{self.counts_text} ({share}{';' if self.clusters or self.unknown else ','} {spread})"
        )


@dataclass(frozen=True, slots=True)
class ClusteredRate:
    """Works out for how many independent cases a rate's clusters count, and tells `rate`."""

    rate: Rate
    clusters: int
    effective_size: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", self.rate.in_clusters(self.clusters, self.effective_size))

    @classmethod
    def tally(cls, events: Iterable[tuple[Hashable, Event]]) -> ClusteredRate:
        pairs = list(events)
        sizes = Counter(cluster for cluster, _ in pairs)
        counts = Counter(cluster for cluster, event in pairs if event is Event.YES)
        unknown = sum(event is Event.UNKNOWN for _, event in pairs)
        return cls.of_clusters([counts[name] for name in sizes], [*sizes.values()], unknown)

    @classmethod
    def of_clusters(
        cls, counts: Sequence[int], sizes: Sequence[int], unknown: int = 0
    ) -> ClusteredRate:
        """Effective size from the cluster-robust variance (Korn and Graubard, 1998).

        It is kept between the number of clusters and of cases. At 0% or 100% the variance says
        nothing, so each cluster counts once.
        """
        total, clusters = Rate(sum(counts), sum(sizes), unknown), len(sizes)
        if clusters in (1, total.of) or total.count in (0, total.of):
            return cls(total, clusters, clusters)
        share = total.count / total.of
        spread = math.fsum((c - share * n) ** 2 for c, n in zip(counts, sizes, strict=True))
        variance = clusters / (clusters - 1) * spread / total.of**2
        effective = share * (1 - share) / variance if variance else total.of
        return cls(total, clusters, min(max(effective, clusters), total.of))

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.rate.interval

    def as_json(self) -> dict[str, Any]:
        sizes = {"clusters": self.clusters, "effective_size": self.effective_size}
        return self.rate.as_json() | sizes

    def __str__(self) -> str:
        return str(self.rate)
