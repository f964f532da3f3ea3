"""Reading any mix of logs, each recognised by its content."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from injectscope.core.errors import InputError, MissingExtraError
from injectscope.core.plugins import offered
from injectscope.core.text import listing, some
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import Conventions
from injectscope.logs.builder import ColumnFinder
from injectscope.logs.format import LogFile, LogFormat, SideFileError, UnknownFormatError
from injectscope.logs.formats.agentdojo import AgentDojoLogFormat
from injectscope.logs.formats.garak import GarakFormat
from injectscope.logs.formats.inspect_ai import InspectFormat
from injectscope.logs.formats.kaggle import KaggleFormat
from injectscope.logs.formats.lm_eval import LmEvalFormat
from injectscope.logs.formats.local_trust import LocalTrustFormat
from injectscope.logs.formats.own_runs import OwnRunFormat
from injectscope.logs.formats.promptfoo import PromptfooFormat
from injectscope.logs.formats.table import GROUP, PluginLogFormat, TableFormat
from injectscope.logs.walk import walk
from injectscope.runs.folder import is_run_folder

BUILT_IN: tuple[type[LogFormat], ...] = (
    InspectFormat,
    PromptfooFormat,
    AgentDojoLogFormat,
    KaggleFormat,
    GarakFormat,
    LmEvalFormat,
    LocalTrustFormat,
    OwnRunFormat,
    TableFormat,  # Last, since it would take many a tool's rows for its own.
)


def all_formats(columns: ColumnFinder) -> list[LogFormat]:
    """Installed packages' formats come after the built-in tools, and before plain tables."""
    *tools, table = (built_in(columns) for built_in in BUILT_IN)
    return [*tools, *_plugins(columns), table]


def known_formats(formats: list[LogFormat]) -> str:
    names = (f"{each.name} ({each.files})" if each.files else each.name for each in formats)
    return (
        f"Known kinds: {listing(names)}. Map other headings with --column NAME=HEADING. "
        "Unpack archives first."
    )


def conventions_of(tool: str) -> Conventions:
    """By the name that a stored run keeps, so that opening one imports no plug-in."""
    return next((each.conventions for each in BUILT_IN if each.name == tool), Conventions())


def _plugins(columns: ColumnFinder) -> Iterator[LogFormat]:
    taken = {built_in.name for built_in in BUILT_IN}
    return (PluginLogFormat(name, columns) for name in offered(GROUP) if name not in taken)


class Logs:
    """The runs under some paths, and the files there that gave none."""

    def __init__(self, paths: Sequence[Path], mapping: Mapping[str, str]) -> None:
        self.eval_runs: list[EvalRun] = []
        self.broken: list[InputError] = []
        self.side_files: list[SideFileError] = []
        self.unknown: list[Path] = []
        self.files = 0
        columns = ColumnFinder(mapping)
        self._formats = all_formats(columns)
        self._named = set(paths)
        for path, named in _files(paths):
            with self._naming_faults(path):
                self._read(LogFile(path, named))
        for log_format in self._formats:
            for place, eval_runs in log_format.finish():
                with self._naming_faults(place):
                    self._keep(eval_runs)
        self._set_aside_inputs()
        if not self.eval_runs:
            reason = f"holds no answers in a known kind of log. {known_formats(self._formats)}"
            raise next(iter([*self.broken, *self.side_files]), InputError(reason, paths[0]))
        if unseen := [f"{name}={mapping[name]}" for name in mapping if name not in columns.seen]:
            raise InputError(f"--column {some(unseen)}: no row or metadata has that heading.")
        _tell_apart(self.eval_runs)

    def _read(self, file: LogFile) -> None:
        try:
            owner = next((each for each in self._formats if each.owns(file)), None)
            if owner is None:
                raise UnknownFormatError("")
            self._keep(owner.read(file))
            self.files += 1
        except SideFileError as side_file:
            self.side_files.append(side_file)
        except UnknownFormatError as error:
            if file.named:
                reason = f"is of no known kind. {error.reason}".strip()
                raise InputError(f"{reason} {known_formats(self._formats)}", file.path) from None
            self.unknown.append(file.path)

    def _set_aside_inputs(self) -> None:
        """Beside a tool's logs, a table with nothing to grade by is one of its inputs or extras."""
        tables = [each for each in self.eval_runs if each.info.tool == TableFormat.name]
        if len(tables) == len(self.eval_runs):
            return
        gradable = {
            table.origin
            for table in tables
            if table.info.official or any(q.expected or q.planted for q, _ in table.cases)
        }
        aside = {table.origin for table in tables} - gradable - self._named
        self.eval_runs = [each for each in self.eval_runs if each.origin not in aside]
        reason = "is a table with no expected answers or verdicts, which is read only when named."
        self.side_files += (SideFileError(reason, path) for path in sorted(aside))

    def _keep(self, eval_runs: Iterable[EvalRun]) -> None:
        self.eval_runs += [eval_run for eval_run in eval_runs if eval_run.cases]

    @contextmanager
    def _naming_faults(self, path: Path) -> Iterator[None]:
        """One broken file must not cost the audit of the others."""
        try:
            yield
        except InputError as error:
            self.broken.append(error)
        except MissingExtraError as error:
            self.broken.append(InputError(str(error), path))
        except OSError as error:
            self.broken.append(InputError(f"cannot be read: {error.strerror}.", path))
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            reason = f"has a field that is not as its format says ({type(error).__name__})."
            self.broken.append(InputError(reason, path))


def _files(paths: Sequence[Path]) -> list[tuple[Path, bool]]:
    """Each file or run folder once, and whether the user named it."""
    found: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        for file in walk(path, is_run_folder):
            found.setdefault(os.path.realpath(file), (file, file == path))
    return list(found.values())


def _tell_apart(eval_runs: list[EvalRun]) -> None:
    """Lengthen names until no two are alike, by the first details that differ."""
    names = [eval_run.info.name for eval_run in eval_runs]
    details: tuple[Callable[[int], str], ...] = (
        lambda at: eval_runs[at].info.task,
        lambda at: eval_runs[at].info.scorer,
        lambda at: eval_runs[at].origin.name,
        lambda at: str(eval_runs[at].origin.parent),
        lambda at: str(at + 1),
    )
    for detail in details:
        variety = Counter(name for name, _ in {(name, detail(at)) for at, name in enumerate(names)})
        names = [
            f"{name}, {detail(at)}" if variety[name] > 1 and detail(at) else name
            for at, name in enumerate(names)
        ]
    for eval_run, name in zip(eval_runs, names, strict=True):
        eval_run.info = eval_run.info.model_copy(update={"name": name})
