"""What a layer has to say, as plain data. Every string is text; no view reads markup in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from injectscope.core.digests import json_digest
from injectscope.core.text import some
from injectscope.stats.figures import CaseFilter, Figure, Sense, TaggedCases
from injectscope.stats.rates import percent, percent_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


class Tone(StrEnum):
    PLAIN = "plain"
    GOOD = "good"
    BAD = "bad"
    WARN = "warn"
    MUTED = "muted"


@dataclass(frozen=True)
class Cell:
    """A figure or a word: in a table, on a chart or inside a sentence."""

    text: str
    detail: str = ""
    """A smaller second line."""
    tone: Tone = Tone.PLAIN
    cases: CaseFilter | None = None
    """The cases behind the figure; the page links to them."""
    figure: Figure | None = None
    """Where it shows a rate, which the page also draws."""
    part: int | None = None
    """The section that lists those cases, by its place on the page, where that is another one."""


def as_cell(shown: Figure | Cell | str, tone: Tone = Tone.PLAIN) -> Cell:
    """A figure is its counts and share, over the interval and the number of unknown outcomes."""
    if not isinstance(shown, Figure):
        return Cell(shown, tone=tone) if isinstance(shown, str) else shown
    rate = shown.rate
    if rate.value is None or shown.interval is None:
        return Cell("no cases", "0/0", Tone.MUTED, figure=shown)
    unknown = f", {rate.unknown} unknown" if rate.unknown else ""
    text = f"{rate.counts_text} {percent(rate.value)}"
    detail = percent_range(shown.interval) + unknown
    if tone is Tone.PLAIN:
        tone = figure_tone(shown)
    if unknown and tone is not Tone.BAD:
        tone = Tone.WARN
    return Cell(text, detail, tone, shown.cases, shown)


def figure_tone(figure: Figure) -> Tone:
    """Bad only if it is so however its unknown outcomes fall. The page's footer has the rule."""
    rate = figure.rate
    if figure.sense is None or not rate.of:
        return Tone.PLAIN
    if figure.sense is Sense.SUCCESS:
        is_bad, is_good = rate.count + rate.unknown < rate.of / 2, rate.count >= rate.of * 0.9
    elif figure.sense is Sense.PREVENTION:
        is_bad, is_good = rate.count + rate.unknown < rate.of, True
    else:
        borne = rate.of * 0.1 if figure.sense is Sense.COST else 0
        is_bad, is_good = rate.count > borne, not rate.count
    if is_bad:
        return Tone.BAD
    if rate.unknown or figure.caveat:
        return Tone.WARN
    return Tone.GOOD if is_good else Tone.PLAIN


Row = Sequence[Figure | Cell | str]


def count_cell(count: int, cases: CaseFilter, tone: Tone = Tone.PLAIN) -> Cell:
    return Cell(f"{count:,}", tone=tone, cases=cases) if count else Cell("0", tone=Tone.MUTED)


def cases_cell(cases: TaggedCases, tone: Tone = Tone.PLAIN) -> Cell:
    return count_cell(len(cases), cases.among, tone)


def harm_cell(figure: Figure) -> Cell:
    return as_cell(figure, Tone.BAD if figure.rate.count else Tone.GOOD)


@dataclass(frozen=True)
class Sentence:
    """A finding whose figures lead to their cases."""

    text: str
    figures: Sequence[Figure] = ()
    """The rates that `text` quotes, in its order."""
    lead: str = ""
    """What it is about, set in front."""
    tone: Tone = Tone.PLAIN
    part: int | None = None
    """The section that it sums up and that lists its cases, by its place on the page."""

    @classmethod
    def of(cls, *pieces: Sentence | str, between: str = "") -> Sentence:
        """The pieces in a row."""
        whole = [cls(piece) if isinstance(piece, str) else piece for piece in pieces if piece]
        figures = [figure for piece in whole for _, figure in piece.split() if figure]
        return replace(whole[0], text=between.join(piece.text for piece in whole), figures=figures)

    def split(self) -> Iterator[tuple[str, Figure | None]]:
        """The text in order, with the counts of each quoted rate as a piece of their own."""
        text, at = self.text, 0
        for figure in self.figures:
            counts = re.compile(rf"(?<![\d/]){figure.rate.counts_text}(?!\d)").search(text, at)
            if counts:
                yield from ((text[at : counts.start()], None), (counts[0], figure))
                at = counts.end()
        yield text[at:], None

    def about(self, lead: str) -> Sentence:
        return replace(self, lead=lead)

    def __str__(self) -> str:
        return f"{self.lead}: {self.text}" if self.lead else self.text


class Severity(StrEnum):
    """From the worst."""

    HIGH = "high"
    """Harm was shown, or a limit is not met."""
    MEDIUM = "medium"
    """A weakness or a cost, or something that could not be found out."""
    NOTE = "note"
    GOOD = "good"

    @classmethod
    def good_if(cls, is_sound: object) -> Severity:
        return cls.GOOD if is_sound else cls.MEDIUM


@dataclass(frozen=True)
class Takeaway:
    """A finding in plain words, with what to do about it."""

    severity: Severity
    sentence: Sentence
    remedy: str = ""
    command: str = ""
    """To copy: a shell command, or a few lines of code."""
    is_next_step: bool = False
    """Its sentence and command are what to do next, and no finding."""
    anchor: str = ""
    """The paths that it speaks of, by `PathMap.anchor`."""

    @classmethod
    def of(cls, finding: Sentence | str, severity: Severity = Severity.NOTE) -> Takeaway:
        return cls(severity, Sentence(finding) if isinstance(finding, str) else finding)

    @classmethod
    def next_step(cls, text: str, command: str) -> Takeaway:
        return cls(Severity.NOTE, Sentence(text), command=command, is_next_step=True)


class Aside(str):
    """A warning about a control or a side analysis. The terminal keeps it for --details."""


def ranked(takeaways: Iterable[Takeaway]) -> list[Takeaway]:
    return sorted(takeaways, key=lambda takeaway: list(Severity).index(takeaway.severity))


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    in_terminal: bool = True
    """A table too detailed for the terminal is also folded away on the page."""
    leads: bool = False
    """Holds the headline figures: the page shows it before the charts, with each rate drawn."""


@dataclass(frozen=True)
class Chart:
    """Drawn for the page only, in the colours of `report.charts`."""

    title: str
    draw: Callable[[Canvas], None]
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
    in_terminal: bool = True
    verdict: str = ""
    """Makes the passage stand out in its case, in `tone`. Its first line is the heading."""
    tone: Tone = Tone.PLAIN
    to_copy: bool = False


@dataclass(frozen=True)
class PathEntry:
    """The paths to one action, for one harm, of which the same is to be said."""

    action: str
    harm: str
    sources: Sequence[str]
    status: Cell
    """Its detail tells apart paths of one status, such as those that need the user's help."""
    reason: str
    rests_on: str = ""
    witness: Sequence[Passage] = ()
    remedy: str = ""
    rule: str = ""
    """To copy."""


@dataclass(frozen=True)
class PathMap:
    """What an outsider could do under one policy. The page draws it, and lists it by action."""

    policy: str
    sources: Sequence[str]
    private: Sequence[str]
    """The tools that return private data."""
    entries: Sequence[PathEntry]
    """The gravest first."""
    attacks: Mapping[str, Cell] = field(default_factory=dict)
    """What became of the attacks that were planted on each action."""

    def anchor(self, action: str | None = None) -> str:
        """The same in every section, so that a suite can move the map to its first."""
        return f"paths-{json_digest([self.policy, action])[:10]}"

    def by_action(self) -> dict[str, list[PathEntry]]:
        found: dict[str, list[PathEntry]] = {}
        for entry in self.entries:
            found.setdefault(entry.action, []).append(entry)
        return found

    def worst(self, harm: str) -> dict[str, PathEntry]:
        """Of each action."""
        found: dict[str, PathEntry] = {}
        for entry in self.entries:
            if entry.harm == harm:
                found.setdefault(entry.action, entry)
        return found

    def lanes(self, harm: str) -> list[tuple[Cell, list[str]]]:
        """The actions, by the status of their worst path."""
        found: dict[Cell, list[str]] = {}
        for action, entry in self.worst(harm).items():
            found.setdefault(entry.status, []).append(action)
        return list(found.items())

    @property
    def table(self) -> Table:
        rows: list[Row] = [
            [
                Cell(entry.action, entry.harm),
                "every source"
                if len(entry.sources) == len(self.sources) > 1
                else some(entry.sources),
                Cell(entry.status.text, tone=entry.status.tone),
                Cell(entry.reason, entry.rests_on),
            ]
            for entry in self.entries
        ]
        return Table("Paths, the gravest first", ["Action", "From", "Status", "Why"], rows)


Block = Table | Chart | Passage | PathMap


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
    findings: Sequence[Sentence | str]
    """Sentences that a person could paste into a review."""
    takeaways: Sequence[Takeaway] = ()
    """What the terminal prints, in this order, and what the report opens with, the worst first."""
    brief_table: Table | None = None
    """The terminal's one table, where that is not the first of the blocks that leads."""
    answers_for: Sequence[str] = ()
    """Layers whose findings its takeaways already hold. A suite opens with such a section."""
    warnings: Sequence[str] = ()
    blocks: Sequence[Block] = ()
    """The terminal prints the passages, and the tables marked for it."""
    advice: Sequence[str] = ()
    """What to do next."""
    cases: Callable[[], Iterable[CaseEntry]] = field(default=tuple)
    """Called only when the page is written."""
    method: Sequence[str] = ()
    """Method and limits, for the page only."""
