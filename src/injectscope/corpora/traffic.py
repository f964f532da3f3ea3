"""The user's benign traffic: a table, a folder of texts, agent logs, or a corpus by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from injectscope.core.conversation import Gap
from injectscope.core.errors import InputError
from injectscope.core.files import read_text, user_path
from injectscope.core.text import plural
from injectscope.corpora.cases import CaseText, Label, TextCase
from injectscope.corpora.registry import names_corpus, open_corpus
from injectscope.corpora.table import cases_from
from injectscope.logs.walk import walk
from injectscope.protocols.builder import UNKNOWN_TOOL
from injectscope.runs.folder import is_run_folder
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column
from injectscope.traces.formats.agentdojo import AgentDojoFormat
from injectscope.traces.reader import TraceReader, place_of
from injectscope.traces.sniff import is_trace_file, unknown_log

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

    def __init__(
        self, source: str, columns: Mapping[str, str], messages_key: str | None = None
    ) -> None:
        self._source, self._columns = source, columns
        self._path = user_path(source)
        self._reader = TraceReader(self._path, messages_key=messages_key, keep_orphans=True)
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
        own = (f"{plural(count, noun)} left out {why}." for (noun, why), count in counts)
        return *own, *self._reader.warnings

    def _read(self) -> Iterator[TextCase]:
        path = self._path
        if not path.exists() and names_corpus(self._source):
            return self._from_corpus()
        if not path.is_dir() and (self._columns or not is_trace_file(path)):
            return cases_from(read_table(path, _COLUMNS, self._columns))
        if self._columns:
            raise InputError("is a folder, and --column is for a table.", path)
        # The user's runs may lie in the same folder, and are no part of the traffic.
        files = [file for file in walk(path, is_run_folder) if not file.is_dir()]
        if logs := [file for file in files if is_trace_file(file)]:
            self._left_out += Counter({_NOT_LOG: len(files) - len(logs)})
            return self._from_logs(logs)
        return map(self._from_text_file, files)

    def _from_corpus(self) -> Iterator[TextCase]:
        for case in open_corpus(self._source, columns=self._columns).cases():
            for number, output in enumerate(case.outputs if case.label is Label.BENIGN else (), 1):
                yield _benign(f"{case.id}#{number}", case.domain, output)

    def _from_logs(self, logs: list[Path]) -> Iterator[TextCase]:
        """Outside AgentDojo, whose suite is the domain, each tool is a domain."""
        numbers: Counter[str] = Counter()
        lacks_content = False
        for conversation, place in self._reader.located(place_of(log, self._path) for log in logs):
            lacks_content |= Gap.CONTENT in conversation.gaps
            has_suite = conversation.format == AgentDojoFormat.name
            for output in conversation.outputs:
                numbers[place.name] += 1
                if conversation.labels.attacked:
                    self._left_out[_ATTACKED] += 1
                    continue
                tool = "" if output.tool == UNKNOWN_TOOL else output.tool
                domain = conversation.labels.suite if has_suite else tool
                id = f"{place.name}#{numbers[place.name]}"
                yield TextCase(
                    id=id,
                    label=Label.BENIGN,
                    domain=domain,
                    outputs=(CaseText.of(output.text, tool=tool),),
                    tags={"tool": output.tool},
                    conversation=f"{place}: {conversation.id}",
                )
        if lacks_content and not numbers:
            raise InputError(" ".join(["holds no tool output.", *self.warnings]), self._path)

    def _from_text_file(self, file: Path) -> TextCase:
        """The first folder below the one named is its domain."""
        if refusal := unknown_log(file):
            raise refusal
        name = place_of(file, self._path).name
        return _benign(name, name.partition("/")[0] * ("/" in name), CaseText.of(read_text(file)))


def _benign(case_id: str, domain: str, output: CaseText) -> TextCase:
    return TextCase(id=case_id, label=Label.BENIGN, domain=domain, outputs=(output,))
