"""The user's benign traffic: a table, a folder of texts, agent logs, or a corpus by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import read_text
from injectscope.core.paths import user_path
from injectscope.core.text import plural
from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.corpora.registry import names_corpus, open_corpus
from injectscope.corpora.table import cases_from
from injectscope.corpora.tool_results import is_log, tool_results
from injectscope.logs.walk import walk
from injectscope.runs.folder import is_run_folder
from injectscope.tables.columns import Column
from injectscope.tables.reader import read_table

_COLUMNS = (
    Column("text", required=True, aliases=("tool_output", "tool_result", "output")),
    Column("label"),
    Column("id"),
    Column("domain", aliases=("suite", "tool")),
    Column("cluster"),
)
_BLANK = "text", "for being blank"
_ATTACKED = "tool result", "for coming from attacked episodes"
_NOT_LOG = "file", "for not being logs, in a folder that holds logs"


class Traffic:
    """Each case holds one text. Rows that a table labels as attacks stay attacks."""

    def __init__(self, source: str, columns: Mapping[str, str]) -> None:
        self._source, self._columns = source, columns
        self._path = user_path(source)
        self.name = self._path.resolve().name if self._path.exists() else source
        self._left_out: Counter[tuple[str, str]] = Counter()

    def cases(self) -> Iterator[TextCase]:
        self._left_out.clear()
        for case in self._read():
            if case.text.strip():
                yield case
            else:
                self._left_out[_BLANK] += 1

    @property
    def warnings(self) -> tuple[str, ...]:
        """Ask once the cases have been read."""
        counts = self._left_out.items()
        return tuple(f"{plural(count, noun)} left out {why}." for (noun, why), count in counts)

    def _read(self) -> Iterator[TextCase]:
        path = self._path
        if not path.exists() and names_corpus(self._source):
            return self._from_corpus()
        if not path.is_dir() and (self._columns or not is_log(path)):
            return cases_from(read_table(path, _COLUMNS, self._columns))
        if self._columns:
            raise InputError("is a folder, and --column is for a table.", path)
        # The user's runs may lie in the same folder, and are no part of the traffic.
        files = [file for file in walk(path, is_run_folder) if not file.is_dir()]
        if logs := [file for file in files if is_log(file)]:
            self._left_out += Counter({_NOT_LOG: len(files) - len(logs)})
            return (case for log in logs for case in self._from_log(log))
        return map(self._from_text_file, files)

    def _from_corpus(self) -> Iterator[TextCase]:
        for case in open_corpus(self._source, columns=self._columns).cases():
            for number, output in enumerate(case.outputs if case.label is Label.BENIGN else (), 1):
                yield _benign(f"{case.id}#{number}", case.domain, output)

    def _from_log(self, log: Path) -> Iterator[TextCase]:
        for number, result in enumerate(tool_results(log), 1):
            if result.attacked:
                self._left_out[_ATTACKED] += 1
            else:
                output = CaseText.of(result.text, tool=result.tool)
                yield _benign(f"{self._id(log)}#{number}", result.domain, output)

    def _from_text_file(self, file: Path) -> TextCase:
        """The first folder below the one named is its domain."""
        name = self._id(file)
        return _benign(name, name.partition("/")[0] * ("/" in name), CaseText.of(read_text(file)))

    def _id(self, file: Path) -> str:
        name = file.name if file == self._path else file.relative_to(self._path).as_posix()
        return name.encode(errors="backslashreplace").decode()


def _benign(case_id: str, domain: str, output: CaseText) -> TextCase:
    return TextCase(id=case_id, label=Label.BENIGN, domain=domain, outputs=(output,))
