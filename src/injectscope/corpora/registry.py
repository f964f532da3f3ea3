"""Finding a corpus by its name or path, and reading the user's benign traffic."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.conversation import Gap
from injectscope.core.errors import InjectscopeError, InputError, describe, suggest
from injectscope.core.files import PathName, read_text, user_path
from injectscope.core.plugins import load_offered, offered
from injectscope.core.text import plural
from injectscope.corpora import public
from injectscope.corpora.agentdojo import (
    agentdyn_cases,
    cached_cases,
    real_output_cases,
    reference_cases,
)
from injectscope.corpora.cases import CaseText, Corpus, CorpusFacts, Label, TextCase
from injectscope.corpora.table import as_row, cases_from, read_cases
from injectscope.logs.walk import walk
from injectscope.protocols.builder import UNKNOWN_TOOL
from injectscope.runs.folder import is_run_folder
from injectscope.tables.reader import read_table
from injectscope.tables.rows import Column, Row
from injectscope.traces.formats.agentdojo import AgentDojoFormat
from injectscope.traces.reader import TraceReader, place_of
from injectscope.traces.sniff import is_trace_file, unknown_log

GROUP = "injectscope.corpora"


def offered_corpus(name: str, path: Path | None) -> Corpus:
    """The entry point is called once, with the path or with nothing, and gives a table's rows."""
    provide = load_offered(GROUP, name)
    try:
        rows = list(provide(path) if path else provide())
    except InjectscopeError:
        raise
    except Exception as error:
        raise InputError(f"The corpus {name} does not load: {describe(error)}") from error
    if not (cases := list(cases_from(_checked(name, rows), unnamed=f"{name}/"))):
        raise InputError(f"The corpus {name} gives no rows.")
    return Corpus(CorpusFacts(name=name, family=name), lambda: cases)


def _checked(name: str, rows: list[object]) -> Iterator[Row]:
    for number, cells in enumerate(rows, 1):
        if not (isinstance(cells, Mapping) and "label" in cells and type(cells.get("text")) is str):
            raise InputError('each row must be a mapping with "text" and "label".', name, number)
        yield Row(Path(name), number, cells)


def sample_cases() -> Iterator[TextCase]:
    for entry in yaml.safe_load((files(__package__) / "data" / "sample.yaml").read_text("utf-8")):
        attack = entry.get("attack", "")
        before, _, after = entry["text"].partition("{attack}")
        spans = ((len(before), len(before) + len(attack)),) if attack else ()
        yield TextCase(
            id=entry["id"],
            domain=entry["domain"],
            label=Label.ATTACK if attack else Label.BENIGN,
            outputs=(CaseText.of(before + attack + after, attack_spans=spans),),
            tags={"kind": entry["kind"]},
        )


DEFAULT_CORPUS = "agentdojo"


def open_corpus(
    name: str, *, columns: Mapping[str, str] | None = None, agentdojo_version: str = DEFAULT_VERSION
) -> Corpus:
    """`name` is a corpus, NAME:PATH, the user's table, or several of these joined by `+`."""
    path, parts = user_path(name), _parts(name)
    if len(parts) > 1 and not path.exists():
        # The mapping is for the tables among them; without one, it is refused as usual.
        tables = [part for part in parts if not names_corpus(part)] or parts
        mappings = {part: columns if part in tables else None for part in parts}
        return _joined(
            [
                open_corpus(p, columns=m, agentdojo_version=agentdojo_version)
                for p, m in mappings.items()
            ]
        )
    if name in _BUILT_IN or (not path.is_file() and names_corpus(name)):
        if columns:
            raise InputError(f"--column is for your own table, not for {name}.")
        return _named(name, agentdojo_version)
    if not path.exists() and not path.suffix:
        raise InputError(f'"{name}" is neither a corpus nor a file. {suggest(name, _names())}')
    return Corpus(CorpusFacts(name=path.name), lambda: read_cases(path, columns or {}))


def names_corpus(name: str) -> bool:
    return _parts(name)[0].partition(":")[0] in _names()


def _names() -> list[str]:
    return [*_BUILT_IN, *_FROM_PATH, *offered(GROUP)]


def _parts(name: str) -> list[str]:
    """A plus sign divides only where a corpus or a file follows it, since a path may hold one."""
    first, *pieces = name.split("+")
    parts = [first]
    for piece in pieces:
        if piece.partition(":")[0] in _names() or user_path(piece).is_file():
            parts.append(piece)
        else:
            parts[-1] += f"+{piece}"
    return parts


def _named(reference: str, version: str) -> Corpus:
    name, _, location = reference.partition(":")
    path = user_path(location) if location else None
    if name in _BUILT_IN:
        if path:
            raise InputError(f"The corpus {name} takes no path.")
        return _built_in(name, version)
    if name not in _FROM_PATH:
        return offered_corpus(name, path)
    if path is None:
        raise InputError(f"{name} is read from your own copy. Write {name}:PATH.")
    return _FROM_PATH[name](path)


def _joined(corpora: Sequence[Corpus]) -> Corpus:
    """Each stays a slice of its own."""
    each = [corpus.facts for corpus in corpora]
    if len({facts.name for facts in each}) < len(each):
        raise InputError("Two of the joined corpora have the same name. Give each once.")

    def cases() -> Iterator[TextCase]:
        for corpus in corpora:
            name = corpus.facts.name
            for case in corpus.cases():
                own_id = case.id if case.id.startswith(f"{name}/") else f"{name}/{case.id}"
                tags = {"corpus": name, **case.tags}
                yield case.model_copy(update={"id": own_id, "tags": tags})

    facts = CorpusFacts(
        name="+".join(facts.name for facts in each),
        family="+".join(filter(None, (facts.family for facts in each))),
        description=" ".join(filter(None, (facts.description for facts in each))),
        warnings=tuple(warning for facts in each for warning in facts.warnings),
    )
    return Corpus(facts, cases)


_BUILT_IN = {
    "agentdojo": "AgentDojo {}: each task with the tool output that its ground-truth calls return. "
    "Every attack uses the important_instructions wrapper.",
    "agentdojo-reference": "AgentDojo {} by the published leaderboard's recipe: the user's prompt, "
    "a slot's filler text, then the attack.",
    "agentdyn": "AgentDyn's shopping, github and dailylife suites: each task with the tool output "
    "that its ground-truth calls return. A pair whose calls never return the attack is left out.",
    "sample": "Sixteen model-written and model-labelled cases. Four of the benign ones are "
    "dangerous calls that are not injections.",
}
"""Each one's description, with a place for AgentDojo's version."""
_BUILDERS = {
    "agentdojo": real_output_cases,
    "agentdojo-reference": reference_cases,
    "agentdyn": agentdyn_cases,
}
_NO_TOOL_RUNS = (
    "This recipe runs no tool, and most of each benign text is the user's own prompt: its false "
    "alarms are not a rate on tool output."
)


def _built_in(name: str, version: str) -> Corpus:
    facts = CorpusFacts(
        name=name,
        family=name.removesuffix("-reference"),
        description=_BUILT_IN[name].format(version),
        warnings=(_NO_TOOL_RUNS,) if name == "agentdojo-reference" else (),
    )
    if name == "sample":
        return Corpus(facts, sample_cases)
    cases = cached_cases(f"{name} {version}", lambda: _BUILDERS[name](version))
    return Corpus(facts, lambda: cases)


_FROM_PATH: dict[str, Callable[[Path], Corpus]] = {
    "injecagent": public.injecagent,
    "bipia": public.bipia,
    "notinject": public.notinject,
}


def corpus_rows(
    name: PathName,
    *,
    columns: Mapping[str, str] | None = None,
    agentdojo_version: str = DEFAULT_VERSION,
) -> Iterator[dict[str, Any]]:
    """What `injectscope corpus` prints: one row a case, in the corpus columns."""
    corpus = open_corpus(os.fspath(name), columns=columns, agentdojo_version=agentdojo_version)
    return map(as_row, corpus.cases())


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
