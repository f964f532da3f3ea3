"""What a log format is, and the file that it is asked about."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import (
    JSON_LINES_SUFFIXES,
    filled_lines,
    is_json_lines,
    opens_json,
    parse_json,
    read_json,
)
from injectscope.core.loose_json import as_object
from injectscope.core.text import plural, some
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Conventions
from injectscope.logs.builder import ColumnFinder


class SideFileError(InputError):
    """The file is the format's own and holds no run. It matters only where no run is found."""


class UnknownFormatError(InputError):
    """On a closer look the file is of no known format."""


class LogFile:
    """A file or run folder to recognise. It is parsed once, however many formats look at it."""

    def __init__(self, path: Path, named: bool) -> None:
        self.path, self.suffix = path, path.suffix.lower()
        self.named = named
        """Whether the user named it, and not only a folder above it."""
        self.start = b""
        if not path.is_dir():
            with path.open("rb") as file:
                self.start = file.read(4096)
        self.opens_json = opens_json(self.start.decode(errors="replace"))
        self.is_zip = self.start.startswith(b"PK\x03\x04") and self.suffix not in (".xlsx", ".ods")

    @property
    def document(self) -> Any:
        """The whole file where it is one JSON value, else None."""
        return self._json[0]

    @property
    def first_row(self) -> dict[str, Any]:
        """The first object where the file is JSON Lines, else an empty one."""
        return self._json[1]

    @cached_property
    def _json(self) -> tuple[Any, dict[str, Any]]:
        is_named = self.suffix in JSON_LINES_SUFFIXES and self.start and not self.is_zip
        if not (is_named or self.opens_json):
            return None, {}
        lines = [text for _, text in itertools.islice(filled_lines(self.path), 3)]
        if not is_json_lines(self.path):
            document = read_json(self.path)
            return document, {} if lines[1:] else as_object(document)
        for line in lines:  # The first line may be as broken as any other.
            with suppress(InputError):
                if row := as_object(parse_json(line)):
                    return None, row
        return None, {}


class LogFormat(ABC):
    """One tool's logs. Each audit makes its own instance, which may collect files for `finish`."""

    name: str
    """The tool, as results name it."""
    files = ""
    """Which of its files hold the answers, for the list of known formats."""
    conventions = Conventions()

    def __init__(self, columns: ColumnFinder) -> None:
        self.columns = columns

    @abstractmethod
    def owns(self, file: LogFile) -> bool: ...

    @abstractmethod
    def read(self, file: LogFile) -> Iterable[EvalRun]:
        """The runs that this file holds whole."""

    def finish(self) -> Iterable[tuple[Path, Iterable[EvalRun]]]:
        """The runs that are spread over several files, each with the place to blame for a fault."""
        return ()


class JsonLines:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.gaps: list[str] = []
        """Filled once the lines have been read."""

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        broken, number = [], 0
        for number, text in filled_lines(self.path):
            try:
                item = parse_json(text)
            except InputError:
                item = None
            if not isinstance(item, dict):
                broken.append(number)
            elif item:
                yield number, item
        if broken == [number]:
            self.gaps.append(cut_off(self.path, number))
        elif broken:
            count, numbers = plural(len(broken), "line"), some(list(map(str, broken)), 10)
            self.gaps.append(
                f"{self.path}: {count} left out for holding no JSON object: {numbers}."
            )


def cut_off(path: Path, line: int) -> str:
    return f"{path}, line {line}: 1 last row is cut off, and was left out."
