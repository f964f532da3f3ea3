"""What a set of traces holds: the library calls behind `injectscope traces`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from injectscope.core.conversation import Conversation, Gap
from injectscope.core.errors import InputError
from injectscope.core.files import JSON_SUFFIXES, PathName, user_path
from injectscope.core.validation import listed
from injectscope.runs.executors import with_progress
from injectscope.runs.storage import replacing
from injectscope.traces.formats.own import to_line
from injectscope.traces.reader import TraceReader


def read_traces(
    paths: PathName | Sequence[PathName], *, messages_key: str | None = None
) -> TraceReader:
    """The conversations in files or folders, read as you iterate. Then see its `warnings`."""
    if "" in (names := listed(paths)):
        raise InputError("A path is empty. Name a file or a folder.")
    return TraceReader(*map(user_path, names), messages_key=messages_key)


@dataclass
class FormatCounts:
    name: str
    conversations: int = 0
    calls: Counter[str] = field(default_factory=Counter)
    """By tool, like `outputs`."""
    outputs: Counter[str] = field(default_factory=Counter)
    gaps: Counter[Gap] = field(default_factory=Counter)

    def add(self, conversation: Conversation) -> None:
        self.conversations += 1
        self.calls.update(entry.call.tool for entry in conversation.calls)
        self.outputs.update(output.tool for output in conversation.outputs)
        self.gaps.update(conversation.gaps)

    def row(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "conversations": self.conversations,
            "calls": self.calls.total(),
            "outputs": self.outputs.total(),
            "tools": [
                {"name": tool, "calls": calls, "outputs": self.outputs[tool]}
                for tool, calls in sorted(self.calls.items(), key=lambda t: (-t[1], t[0]))
            ],
            "gaps": {gap.value: self.gaps[gap] for gap in Gap},
        }


@dataclass(frozen=True)
class TraceSummary:
    formats: Sequence[FormatCounts]
    warnings: Sequence[str]

    def rows(self) -> list[dict[str, Any]]:
        return [counts.row() for counts in self.formats]


def summarise_traces(
    paths: PathName | Sequence[PathName],
    *,
    messages_key: str | None = None,
    write: PathName | None = None,
) -> TraceSummary:
    """What `injectscope traces` does. With `write`, it saves the conversations as JSON Lines."""
    reader = read_traces(paths, messages_key=messages_key)
    formats: dict[str, FormatCounts] = {}
    with ExitStack() as stack:
        file = stack.enter_context(_writing(user_path(write), reader.paths)) if write else None
        for conversation in with_progress("Reading traces", reader):
            name = conversation.format
            formats.setdefault(name, FormatCounts(name)).add(conversation)
            if file:
                file.write(to_line(conversation))
        if not formats:
            raise _nothing_read(reader)
    return TraceSummary([formats[name] for name in sorted(formats)], reader.warnings)


def find_conversation(reader: TraceReader, wanted: str) -> Conversation:
    """The one with that id, or else that number, counted from 1."""
    numbered, count = None, 0
    for count, conversation in enumerate(reader, 1):
        if conversation.id == wanted:
            return conversation
        numbered = conversation if str(count) == wanted else numbered
    if not count:
        raise _nothing_read(reader)
    if numbered is None:
        raise InputError(f'No conversation is "{wanted}". Give an id, or 1 to {count:,}.')
    return numbered


def _nothing_read(reader: TraceReader) -> InputError:
    place = ", ".join(map(str, reader.paths))
    return InputError(" ".join(["holds no conversation.", *reader.warnings]), place)


@contextmanager
def _writing(path: Path, sources: Sequence[Path]) -> Iterator[TextIO]:
    """Customers' data is in it, so only its owner may read it."""
    for source in map(Path.resolve, sources):
        is_read = path.suffix.lower() in JSON_SUFFIXES and path.resolve().is_relative_to(source)
        if is_read or path.resolve() == source:
            raise InputError("is among the traces, which would be lost or count twice.", path)
    with replacing(path) as scratch:
        scratch.touch()
        scratch.chmod(0o600)
        with scratch.open("w", encoding="utf-8", newline="") as file:
            yield file
