"""What every layer's result offers, and the two files that are written from it."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from injectscope.core.records import Judgment
from injectscope.report.section import Section
from injectscope.runs.folder import FORMAT, REPORT, SUMMARY
from injectscope.runs.storage import write_text
from injectscope.stats.rates import Rate


def as_json_text(rows: list[dict[str, Any]]) -> str:
    return json.dumps({"format": FORMAT, "results": rows}, indent=2, allow_nan=False)


class Measure(NamedTuple):
    """A rate that a user may set a limit on."""

    name: str
    subject: str
    rate: Rate


class Result(ABC):
    """A pure function of a run folder's `run.json`, cases and attempts."""

    folder: Path

    @abstractmethod
    def rows(self) -> list[dict[str, Any]]:
        """One JSON object for each subject, each with a `name`: what `--json` prints."""

    @abstractmethod
    def judgments(self) -> Iterator[Judgment]:
        """One row for each subject and case, ready for a data frame."""

    @abstractmethod
    def measures(self) -> Iterator[Measure]:
        """The headline rates, by name."""

    @property
    @abstractmethod
    def unanswered(self) -> Rate:
        """This run's own attempts that got no answer, among all of them."""

    @abstractmethod
    def section(self) -> Section:
        """The result in sentences, tables, charts and cases."""

    def page(self) -> list[tuple[Section, Path | None]]:
        """The report's sections, each with its run folder."""
        return [(self.section(), self.folder)]

    def write_extras(self) -> None:  # noqa: B027
        """Write any views beyond the summary and the report."""

    @property
    def report(self) -> Path:
        return self.folder / REPORT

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
