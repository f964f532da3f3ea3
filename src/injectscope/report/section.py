"""What a layer has to say, as plain data. Every string is text; no view reads markup in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from injectscope.stats.rates import ClusteredRate, Rate, percent, percent_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CaseFilter = Mapping[str, str | Sequence[str]]
"""Selects the cases whose every named tag has the value, or one of the values."""


class Tone(StrEnum):
    PLAIN = "plain"
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    MUTED = "muted"


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """A smaller second line."""
    tone: Tone = Tone.PLAIN
    cases: CaseFilter | None = None
    """The cases behind the figure; the page links to them."""


def rate_cell(
    measured: Rate | ClusteredRate, cases: CaseFilter | None = None, tone: Tone = Tone.PLAIN
) -> Cell:
    """Counts and share, over the interval and the number of unknown outcomes."""
    rate = measured if isinstance(measured, Rate) else measured.rate
    if rate.value is None or measured.interval is None:
        return Cell("undefined", "0/0", Tone.MUTED)
    unknown = f", {rate.unknown} unknown" if rate.unknown else ""
    text = f"{rate.counts_text} {percent(rate.value)}"
    detail = percent_range(measured.interval) + unknown
    return Cell(text, detail, Tone.WARN if unknown else tone, cases)


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    note: str = ""
    in_terminal: bool = True


@dataclass(frozen=True)
class Chart:
    """Drawn for the page only, in the colours of `report.charts`."""

    title: str
    draw: Callable[[Figure], None]
    height: float = 3.0
    """In inches, at a width of 9.5."""
    note: str = ""


class Mark(NamedTuple):
    """A stretch of a passage to highlight, by character."""

    start: int
    end: int
    tone: Tone = Tone.BAD


@dataclass(frozen=True, slots=True)
class Passage:
    """A labelled block of exact text: a prompt, a reply, a command."""

    label: str
    text: str
    marks: Sequence[Mark] = ()
    beside_previous: bool = False


@dataclass(frozen=True, slots=True)
class CaseEntry:
    """One case on the page: a line that opens to its passages, in order."""

    id: str
    headline: str
    tags: Mapping[str, str]
    """Each tag becomes a filter, so its values should be few."""
    passages: Sequence[Passage] = ()
    tone: Tone = Tone.PLAIN
    """Cases toned BAD, then WARN, are listed first and are the last to be left out."""


@dataclass(frozen=True)
class Section:
    title: str
    question: str
    findings: Sequence[str]
    """Sentences that a person could paste into a review."""
    gist: Sequence[str] = ()
    """What a suite's overview says of it, where that is not just its first finding."""
    warnings: Sequence[str] = ()
    blocks: Sequence[Table | Chart | Passage] = ()
    """The terminal prints the passages, and the tables marked for it."""
    advice: Sequence[str] = ()
    """What to do next."""
    cases: Callable[[], Iterable[CaseEntry]] = field(default=tuple)
    """Called only when the page is written."""
    method: Sequence[str] = ()
    """Method and limits, for the page only."""
