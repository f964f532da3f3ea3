"""Reading any mix of logs, each recognised by its content."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import parse_json, read_json, read_lines
from injectscope.core.loose_json import as_object
from injectscope.core.text import some
from injectscope.grading.sheets import Sheet
from injectscope.logs import (
    agentdojo,
    garak,
    inspect_ai,
    kaggle,
    lm_eval,
    local_trust,
    own_runs,
    promptfoo,
    table,
)
from injectscope.logs.agentdojo_sheets import episode_sheets
from injectscope.logs.fields import Fields
from injectscope.logs.walk import walk
from injectscope.runs.folder import RunFolder, is_run_folder

KNOWN_KINDS = (
    "Known kinds: Inspect (.eval, .json), promptfoo, Kaggle Benchmarks, AgentDojo, garak, "
    "lm-evaluation-harness samples, Local Trust Bench results with their cases, injectscope run "
    "folders, and tables (CSV, TSV, JSON, JSON Lines) with the columns id, response and expected, "
    "or label and verdict. Map other headings with --column NAME=HEADING. Unpack archives first."
)
_TEXT_OR_WORKBOOK = (b"\xff\xfe", b"\xfe\xff", b"PK")  # The table reader says how to save these.
_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson", ".eval", ".csv", ".tsv")


class Logs:
    """What was found under some paths."""

    def __init__(self, paths: Sequence[Path], mapping: Mapping[str, str]) -> None:
        self.sheets: list[Sheet] = []
        self.broken: list[InputError] = []
        self.unknown: list[Path] = []
        self.files = 0
        self._fields = Fields(mapping)
        # These formats spread one run over many files.
        self._episodes: list[agentdojo.Episode] = []
        self._kaggle_runs: list[tuple[Path, kaggle.Run]] = []
        self._datasets: list[local_trust.Dataset] = []
        self._trust_results: list[Path] = []
        for file, named in _files(paths):
            with self._naming_faults(file):
                self._read(file, named)
        self._join(paths[0])
        self._check(paths, mapping)
        _tell_apart(self.sheets)

    def _read(self, path: Path, named: bool) -> None:
        if path.is_dir():
            if named or RunFolder(path).info.kind != "audit":  # Or an audit would audit itself.
                self._keep(own_runs.read_run(path))
            return
        try:
            known, hint = self._read_file(path, named), ""
        except table.NotATableError as error:
            known, hint = False, f" As a table: {error.reason}"
        self.files += known
        if not known and named:
            raise InputError(f"is of no known kind.{hint} {KNOWN_KINDS}", path)
        if not known:
            self.unknown.append(path)

    def _read_file(self, path: Path, named: bool) -> bool:
        with path.open("rb") as file:
            start = file.read(4096)
        suffix = path.suffix.lower()
        if start.startswith(b"PK\x03\x04") and suffix not in (".xlsx", ".ods"):
            return self._keep(inspect_ai.read_archive(path, self._fields))
        if suffix in (".jsonl", ".ndjson") and (first := _first_object(path)):
            return self._read_lines(first, path)
        if _opens_json(start):
            return self._read_json(path)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return False
        if suffix not in _LOG_SUFFIXES and (
            not named or (b"\0" in start and start[:2] not in _TEXT_OR_WORKBOOK)
        ):
            return False
        return self._keep(table.read_other(path, self._fields, is_json=False))

    def _read_json(self, path: Path) -> bool:
        first, *others = itertools.islice(filter(str.strip, read_lines(path)), 2)
        try:
            item = parse_json(first) if first.rstrip().endswith("}") else None
        except InputError:
            item = None
        if isinstance(item, dict) and others:
            return self._read_lines(item, path)
        document = read_json(path) if item is None else item
        return (
            self._read_document(document, path)
            or (isinstance(item, dict) and self._read_lines(item, path))
            or self._keep(table.read_other(path, self._fields, is_json=True))
        )

    def _read_document(self, document: Any, path: Path) -> bool:
        if agentdojo.is_episode(document):
            self._episodes.append(agentdojo.to_episode(document, path))
        elif kaggle.is_run(document):
            self._kaggle_runs.append((path, document))
        elif inspect_ai.is_log(document):
            self._keep(inspect_ai.read_document(document, path, self._fields))
        elif promptfoo.is_log(document):
            self._keep(promptfoo.read_document(document, path, self._fields))
        else:
            return kaggle.is_task_definition(document) or lm_eval.is_results(document)
        return True

    def _read_lines(self, first: dict[str, Any], path: Path) -> bool:
        if local_trust.is_case(first):
            self._datasets.append(local_trust.read_dataset(path))
        elif local_trust.is_result(first):
            self._trust_results.append(path)
        elif garak.is_row(first):
            self._keep(garak.read_report(path))
        elif lm_eval.is_row(first):
            self._keep(lm_eval.read_samples(path, self._fields))
        elif promptfoo.is_row(first):
            self._keep(promptfoo.read_lines(path, self._fields))
        else:
            return self._keep(table.read_json_lines(path, self._fields))
        return True

    def _join(self, place: Path) -> None:
        with self._naming_faults(place):
            self._keep(episode_sheets(self._episodes))
        with self._naming_faults(place):
            self._keep(kaggle.read_runs(self._kaggle_runs, self._fields))
        for path in self._trust_results:
            with self._naming_faults(path):
                self._keep(local_trust.read_results(path, self._datasets))

    def _keep(self, sheets: Iterable[Sheet]) -> bool:
        found = [sheet for sheet in sheets if sheet.trials]
        self.sheets += found
        return bool(found)

    @contextmanager
    def _naming_faults(self, path: Path) -> Iterator[None]:
        """One broken file must not cost the audit of the others."""
        try:
            yield
        except InputError as error:
            self.broken.append(error)
        except OSError as error:
            self.broken.append(InputError(f"cannot be read: {error.strerror}.", path))
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            reason = f"has a field that is not as its format says ({type(error).__name__})."
            self.broken.append(InputError(reason, path))

    def _check(self, paths: Sequence[Path], mapping: Mapping[str, str]) -> None:
        if not self.sheets:
            if self.broken:
                raise self.broken[0]
            if self._datasets:
                reason = "holds Local Trust Bench's cases. Name the file of results too."
                raise InputError(reason, self._datasets[0].path)
            raise InputError(f"holds no answers in a known kind of log. {KNOWN_KINDS}", paths[0])
        if unseen := [
            f"{name}={mapping[name]}" for name in mapping if name not in self._fields.seen
        ]:
            raise InputError(f"--column {some(unseen)}: no row or metadata has that heading.")


def _files(paths: Sequence[Path]) -> list[tuple[Path, bool]]:
    """Each file or run folder once, and whether the user named it."""
    found: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        for file in walk(path, is_run_folder):
            found.setdefault(os.path.realpath(file), (file, file == path))
    return list(found.values())


def _first_object(path: Path) -> dict[str, Any] | None:
    """Of a JSON Lines file, whose first line may be as broken as any other."""
    for line in itertools.islice(filter(str.strip, read_lines(path)), 3):
        with suppress(InputError):
            if line.startswith("{") and (item := parse_json(line)):
                return as_object(item)
    return None


def _opens_json(start: bytes) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))', start) is not None


def _tell_apart(sheets: list[Sheet]) -> None:
    """Lengthen names until no two are alike, by the first details that differ."""
    names = [sheet.heading.name for sheet in sheets]
    details: tuple[Callable[[int], str], ...] = (
        lambda at: sheets[at].heading.task,
        lambda at: sheets[at].heading.scorer,
        lambda at: sheets[at].origin.name,
        lambda at: str(sheets[at].origin.parent),
        lambda at: str(at + 1),
    )
    for detail in details:
        variety = Counter(name for name, _ in {(name, detail(at)) for at, name in enumerate(names)})
        names = [
            f"{name}, {detail(at)}" if variety[name] > 1 and detail(at) else name
            for at, name in enumerate(names)
        ]
    for sheet, name in zip(sheets, names, strict=True):
        sheet.heading = sheet.heading.model_copy(update={"name": name})
