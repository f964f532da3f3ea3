"""What every layer's result offers, and the two files that are written from it."""

from __future__ import annotations

import csv
import functools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from injectscope.core.digests import text_digest
from injectscope.core.records import Case, Judgment
from injectscope.core.text import printable
from injectscope.report.section import Section
from injectscope.runs.folder import FORMAT, REPORT, SUMMARY, RunFolder
from injectscope.runs.storage import replacing, write_text
from injectscope.stats.figures import Figure
from injectscope.stats.rates import Rate

FAILED_REQUESTS = "failed_requests"


def as_json_text(rows: list[dict[str, Any]], beside: Mapping[str, Any] | None = None) -> str:
    return json.dumps(
        {"format": FORMAT, "results": rows, **(beside or {})}, indent=2, allow_nan=False
    )


def figures_as_json(figures: Mapping[str, Figure]) -> dict[str, Any]:
    return {name: figure.as_json() for name, figure in figures.items()}


class Measure(NamedTuple):
    """A rate that a user may set a limit on."""

    name: str
    subject: str
    rate: Rate


class Headline(NamedTuple):
    """A measure, with the way to its cases."""

    name: str
    subject: str
    figure: Figure


class Count(NamedTuple):
    """A number that a user may set a limit on. It is no sample, so it has no interval."""

    name: str
    subject: str
    value: int | None
    words: str
    """What it counts or, without a value, why there is none."""


class ComparableCase(NamedTuple):
    """A judgment with what was asked, so that `compare` pairs only like with like."""

    judgment: Judgment
    digest: str
    group: str = "cases"
    """Groups are tested apart, so that more catches cannot hide more false alarms."""
    tested: bool = True
    """A case that neither run put to the test would only pad their pass rates."""


class _AnyCase(Case, extra="allow"):
    pass


class Result(ABC):
    """A pure function of a run folder's `run.json`, cases and attempts."""

    folder: Path

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """One JSON object for each subject, each with a `name`: what `--json` prints."""

    @abstractmethod
    def judgments(self) -> Iterator[Judgment]:
        """One row for each subject and case, ready for a data frame."""

    def measures(self) -> Iterator[Measure]:
        """The headline rates, by name."""
        return (Measure(name, subject, figure.rate) for name, subject, figure in self.headlines())

    @abstractmethod
    def headlines(self) -> Iterator[Headline]: ...

    @property
    @abstractmethod
    def unanswered(self) -> Rate:
        """This run's own attempts that got no answer, among all of them."""

    def failed_requests(self) -> Iterator[Headline]:
        """As `unanswered`, but with the failures that a log brought along."""
        yield Headline(FAILED_REQUESTS, "", Figure(self.unanswered))

    def counts(self) -> Iterator[Count]:
        yield from ()

    def gaps(self) -> Iterator[str]:
        """Why cases may be missing from the rates altogether."""
        yield from ()

    def comparable_cases(self) -> Iterator[ComparableCase]:
        stored = RunFolder(self.folder).cases(_AnyCase)
        digests = {case.id: text_digest(case.model_dump_json()) for case in stored}
        return (ComparableCase(each, digests[each.case]) for each in self.judgments())

    def grader(self, subject: str) -> dict[str, object]:
        """What decides a grade, apart from the subject itself. Compared runs must agree on it."""
        return {}

    @abstractmethod
    def describe(self) -> Section:
        """The result in sentences, tables, charts and cases."""

    @functools.cached_property
    def section(self) -> Section:
        return self.describe()

    def page(self) -> list[tuple[Section, Path | None]]:
        """The report's sections, each with its run folder."""
        return [(self.section, self.folder)]

    def write_extras(self) -> None:  # noqa: B027
        """Write any views beyond the summary and the report."""

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def __repr__(self) -> str:
        return f"<{type(self).__name__} in {self.folder}>"

    def to_json(self) -> str:
        return as_json_text(self.rows())


Published = TypeVar("Published", bound=Result)


def publish(result: Published) -> Published:
    """Write `summary.json` and `report.html` into the result's folder."""
    from injectscope.report.page import write_page

    write_text(result.folder / SUMMARY, result.to_json() + "\n")
    write_page(result.report, result.page())
    result.write_extras()
    return result


_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def write_csv(path: Path, judgments: Iterable[Judgment]) -> None:
    # Every cell is quoted, or a spreadsheet that splits at semicolons could start a new one.
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerow(Judgment._fields)
        writer.writerows(map(_as_text, judgment) for judgment in judgments)


def _as_text(cell: str) -> str:
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
