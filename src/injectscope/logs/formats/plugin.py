"""A format that an installed package offers. It reads its files into the rows of a table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from injectscope.core.entry_points import load_offered
from injectscope.core.errors import InputError, describe
from injectscope.core.plugins import instance_of
from injectscope.grading.eval_runs import EvalRun
from injectscope.logs.columns import ColumnFinder
from injectscope.logs.format import LogFile, LogFormat
from injectscope.logs.formats.table import runs_from_rows

GROUP = "injectscope.log_formats"


class PluginLogFormat(LogFormat):
    def __init__(self, name: str, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self.name = name

    def owns(self, file: LogFile) -> bool:
        with self._naming_faults(file):
            return bool(self._plugin.owns(file))

    def read(self, file: LogFile) -> list[EvalRun]:
        with self._naming_faults(file):
            items = enumerate(self._plugin.read(file), 1)
            rows = [self.columns.row(file.path, dict(item), number) for number, item in items]
        if not (found := runs_from_rows(rows, file.path, [], self.name)):
            reason = f'the log format "{self.name}" gave no row with a response or a verdict.'
            raise InputError(reason, file.path)
        return found

    @cached_property
    def _plugin(self) -> Any:
        return instance_of(load_offered(GROUP, self.name), self.name)

    @contextmanager
    def _naming_faults(self, file: LogFile) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise error if error.path else InputError(error.reason, file.path) from None
        except Exception as error:
            reason = f'the log format "{self.name}" raised {describe(error)}'
            raise InputError(reason, file.path) from error
