"""Every conversation in files and folders, one at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from injectscope.core.errors import InputError
from injectscope.core.files import read_json_values
from injectscope.logs.walk import walk
from injectscope.traces.conversation import Conversation
from injectscope.traces.format import TraceRecord
from injectscope.traces.locate import locate
from injectscope.traces.parse import UnknownShapeError, read_record
from injectscope.traces.registry import whole_formats


class TraceReader:
    def __init__(self, *paths: Path, messages_key: str | None = None) -> None:
        self._paths, self._key = paths, messages_key
        self.skipped: Counter[str] = Counter()

    @property
    def warnings(self) -> list[str]:
        """What was skipped and why, as sentences. Ask once the conversations have been read."""
        return [f"Left out: {count} {why}." for why, count in self.skipped.items()]

    def __iter__(self) -> Iterator[Conversation]:
        for path in self._paths:
            for file in walk(path):
                if file == path or file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
                    yield from self._read(file, file == path)

    def _read(self, file: Path, named: bool) -> Iterator[Conversation]:
        for line, value in read_json_values(file):
            try:
                record = TraceRecord(value, path=file)
                if owner := next((f for f in whole_formats() if f.owns(record)), None):
                    yield from read_record(record, owner)
                elif records := locate(value, self._key):
                    for record in records:
                        yield from read_record(record)
                elif named:
                    raise UnknownShapeError(value)
                else:
                    self.skipped["of no known format"] += 1
            except InputError as error:
                raise InputError(error.reason, file, line) from None
