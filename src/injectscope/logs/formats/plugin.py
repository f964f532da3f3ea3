"""A format that an installed package offers. It reads its files into the rows of a table."""

from __future__ import annotations

from injectscope.core.entry_points import OfferedFormat
from injectscope.core.errors import InputError
from injectscope.grading.eval_runs import EvalRun
from injectscope.logs.columns import ColumnFinder
from injectscope.logs.format import LogFile, LogFormat
from injectscope.logs.formats.table import runs_from_rows

GROUP = "injectscope.log_formats"


class PluginLogFormat(LogFormat):
    def __init__(self, name: str, columns: ColumnFinder) -> None:
        super().__init__(columns)
        self.name, self._offered = name, OfferedFormat(GROUP, name, "log format")

    def owns(self, file: LogFile) -> bool:
        with self._offered.using(file.path) as plugin:
            return bool(plugin.owns(file))

    def read(self, file: LogFile) -> list[EvalRun]:
        with self._offered.using(file.path) as plugin:
            items = enumerate(plugin.read(file), 1)
            rows = [self.columns.row(file.path, dict(item), number) for number, item in items]
        if not (found := runs_from_rows(rows, file.path, [], self.name)):
            reason = f'the log format "{self.name}" gave no row with a response or a verdict.'
            raise InputError(reason, file.path)
        return found
