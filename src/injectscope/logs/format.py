"""What a log format is, and the file that it is asked about."""

from __future__ import annotations

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import filled_lines, parse_json, read_json
from injectscope.core.loose_json import as_object
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Conventions
from injectscope.logs.builder import ColumnFinder

_OPENS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')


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
        self.opens_json = _OPENS_JSON.match(self.start) is not None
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
        named_lines = self.suffix in (".jsonl", ".ndjson") and self.start and not self.is_zip
        if not (named_lines or self.opens_json):
            return None, {}
        lines = [text for _, text in itertools.islice(filled_lines(self.path), 3)]
        # The first line of JSON Lines may be as broken as any other.
        for line in lines if named_lines else lines[:1]:
            with suppress(InputError):
                if line[0] + line[-1] == "{}" and (row := as_object(parse_json(line))):
                    return None if named_lines or lines[1:] else row, row
        return read_json(self.path) if self.opens_json else None, {}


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
