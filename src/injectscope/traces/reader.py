"""Every conversation in files and folders, one at a time, and what was left out."""

from __future__ import annotations

import os
import re
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from injectscope.core.conversation import Conversation, Gap, Labels
from injectscope.core.errors import InputError
from injectscope.core.files import JSON_SUFFIXES
from injectscope.core.loose_json import as_object, dig
from injectscope.core.text import listing, plural
from injectscope.logs.walk import walk
from injectscope.protocols.builder import MessageError, plain_data
from injectscope.protocols.responses.messages import previous_id
from injectscope.runs.folder import is_run_folder
from injectscope.traces.authors import Authors
from injectscope.traces.format import TraceFormat, TraceRecord
from injectscope.traces.formats.own import OwnFormat
from injectscope.traces.from_spans import SpanError, assemble, slimmed
from injectscope.traces.labels import session_of
from injectscope.traces.locate import is_whole_message, json_values, locate
from injectscope.traces.parse import (
    UnknownShapeError,
    message_format,
    read_record,
    whole_format,
)
from injectscope.traces.registry import MESSAGE_FORMATS, SPAN_CONVENTIONS, is_message
from injectscope.traces.repeats import RepeatRule, Repeats, Spool
from injectscope.traces.span_exports import spans_in

_EXAMPLES = 3
_CAUSES = 50
_UNREADABLE = "Left out from its first fault on"
CUT_OFF, NO_CONTENT = "for being cut off", "without content, which no defence can judge"
_LACKS = {
    Gap.CONTENT: "Recorded without content",
    Gap.HISTORY: "Earlier turns are missing",
    Gap.MEDIA: "Images, sound, binary files or a provider's search results are not kept",
}


@dataclass
class Skipped:
    noun: str
    why: str
    count: int = 0
    places: list[str] = field(default_factory=list)
    """The first few."""

    def __str__(self) -> str:
        more = ", …" if self.count > len(self.places) else ""
        places = f" ({', '.join(self.places)}{more})" if self.places else ""
        return f"Left out: {plural(self.count, self.noun)} {self.why}{places}."


class Omissions:
    def __init__(self) -> None:
        self._skipped: dict[tuple[str, str], Skipped] = {}
        self._unreadable: list[str] = []
        self._gaps: Counter[tuple[Gap, str]] = Counter()

    @property
    def skipped(self) -> list[Skipped]:
        return list(self._skipped.values())

    def skip(self, noun: str, why: str, place: str = "", count: int = 1) -> None:
        skipped = self._skipped.setdefault((noun, why), Skipped(noun, why))
        skipped.count += count
        if place and len(skipped.places) < _EXAMPLES and place not in skipped.places:
            skipped.places.append(place)

    def note_unreadable(self, error: InputError) -> None:
        if len(self._unreadable) < _CAUSES:
            self._unreadable.append(f"{_UNREADABLE}: {error}")
        else:
            self.skip("file", "more that cannot be read", str(error.path))

    def note_gaps(self, conversation: Conversation) -> None:
        self._gaps.update((gap, conversation.format) for gap in conversation.gaps)

    def sentences(self) -> list[str]:
        return [*self._unreadable, *map(str, self.skipped), *self.gap_sentences()]

    def gap_sentences(self) -> list[str]:
        sentences = []
        for gap, lack in _LACKS.items():
            if counts := {name: n for (found, name), n in self._gaps.items() if found is gap}:
                where = f"{lack} in {plural(sum(counts.values()), 'conversation')}"
                advice = [c.capture_advice for c in SPAN_CONVENTIONS if c.name in counts]
                sentence = f"{where} ({listing(counts)})."
                sentences.append(" ".join([sentence, *(advice if gap is Gap.CONTENT else ())]))
        return sentences


def unread(warnings: Iterable[str]) -> Iterator[str]:
    """Those of a reader's warnings, as a run stores them, that say that a log could not be read."""
    return (w for w in warnings if any(sign in w for sign in (_UNREADABLE, CUT_OFF, NO_CONTENT)))


_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".zst", ".bz2")
_SUFFIXES = (*JSON_SUFFIXES, ".traj")
_SUB_AGENTS_NAME = re.compile(r"agent-.*\.meta\.json")  # Claude Code's note beside a transcript.
_REPLIES_KEPT = 2000
"""How far back `previous_response_id` is followed."""


class TracePlace(NamedTuple):
    file: Path
    name: str
    """The file's path below the folder that was named."""
    line: int | None = None
    position: int = 1
    """Among the file's values."""

    def __str__(self) -> str:
        return f"{self.name}, line {self.line}" if self.line else self.name

    def error(self, reason: str) -> InputError:
        which = "" if self.line or self.position == 1 else f"conversation {self.position}: "
        return InputError(which + reason, self.file, self.line)


class Located(NamedTuple):
    conversation: Conversation
    place: TracePlace


_Found = tuple[Conversation, TracePlace, RepeatRule]


class TraceReader:
    """Iterate over it, then ask for `warnings`. A conversation without an id is named FILE#N."""

    def __init__(
        self, *paths: Path, messages_key: str | None = None, keep_orphans: bool = False
    ) -> None:
        """With `keep_orphans`, an output whose call is not in the log is no error."""
        self.paths, self._key, self._keep_orphans = paths, messages_key, keep_orphans
        self.omissions = Omissions()
        self._by_reply: OrderedDict[str, Conversation] = OrderedDict()

    @property
    def warnings(self) -> list[str]:
        """What was skipped and why, and what the logs lack, as sentences."""
        return self.omissions.sentences()

    def __iter__(self) -> Iterator[Conversation]:
        return (located.conversation for located in self.located())

    def located(self, files: Iterable[TracePlace] | None = None) -> Iterator[Located]:
        """Each with its place. `files` replaces the reader's own choice of files."""
        self.omissions = Omissions()
        with closing(Spool()) as held:
            repeats, authors = Repeats[Located](held), Authors()
            for conversation, place, match in self._found(
                self._files() if files is None else files
            ):
                if not conversation.id:
                    id = f"{place.name}#{place.position}"
                    conversation = conversation.model_copy(update={"id": id})
                authors.note(conversation, is_request=match is RepeatRule.WITH_IDS)
                if match is RepeatRule.NEVER and not repeats.holding:
                    self.omissions.note_gaps(conversation)
                    yield Located(authors.corrected(conversation), place)
                else:
                    repeats.add(Located(conversation, place), conversation, match)
            for located in repeats.drain():
                self.omissions.note_gaps(located.conversation)
                yield Located(authors.corrected(located.conversation), located.place)
            if repeats.dropped:
                why = "that a longer one repeats, so that each call counts once"
                self.omissions.skip("conversation", why, count=repeats.dropped)

    def _files(self) -> Iterator[TracePlace]:
        seen: set[str] = set()
        for path in self.paths:
            if path.is_file() and path.suffix.lower() in _ARCHIVES:
                raise InputError("is an archive. Unpack it, and name the folder.", path)
            for file in walk(path, is_run_folder):
                place = place_of(file, path)
                if file != path and _SUB_AGENTS_NAME.fullmatch(file.name):
                    continue
                if self.paths[1:]:
                    if (real := os.path.realpath(file)) in seen:
                        continue
                    seen.add(real)
                if file.is_dir():
                    self.omissions.skip("folder", "for being a run of injectscope", place.name)
                elif file == path or file.suffix.lower() in _SUFFIXES:
                    yield place
                else:
                    self.omissions.skip("file", f"not named {listing(_SUFFIXES, 'or')}", place.name)

    def _found(self, files: Iterable[TracePlace]) -> Iterator[_Found]:
        """Spans come last, since a trace may be spread over several files."""
        with closing(Spool()) as spans, closing(Spool()) as folders:
            for file in files:
                with closing(Spool()) as messages, self._going_on():
                    yield from self._in_file(file, spans, messages, folders)
                    for number, rows in enumerate(messages.groups(), 1):
                        yield from self._in_messages(rows, file._replace(position=number))
            for rows in folders.groups():
                with self._going_on():
                    rows.sort(key=lambda row: _number_in(row[1].file.name))
                    first = rows[0][1]
                    folder = first._replace(name=str(PurePosixPath(first.name).parent))
                    yield from self._in_messages(rows, folder)
            for rows in spans.groups():
                with self._going_on():
                    yield from self._in_trace(rows)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """Past a file in a folder that cannot be read. One that the user named ends the run."""
        try:
            yield
        except InputError as error:
            if error.path is None or Path(error.path) in self.paths:
                raise
            self.omissions.note_unreadable(error)

    def _in_file(
        self, file: TracePlace, spans: Spool, messages: Spool, folders: Spool
    ) -> Iterator[_Found]:
        position, is_appended = 0, False
        values = json_values(file.file)
        while True:
            try:
                line, value = next(values)
            except StopIteration:
                return
            except InputError as error:
                if not (is_appended and _is_unfinished_line(file.file, error.line)):
                    raise
                where = str(file._replace(line=error.line))
                self.omissions.skip("last line", CUT_OFF, where)
                return
            place = file._replace(line=line, position=(position := position + 1))
            with _blaming(place):
                owner = whole_format(record := TraceRecord(value, path=file.file))
                is_appended = line is not None and isinstance(owner, OwnFormat)
                if owner:
                    yield from self._in_record(record, owner, place)
                elif line is None and position == 1 and _is_saved_alone(value, file):
                    folders.add(str(file.file.parent), (value, place, ""))
                elif self._spooled(value, place, spans, messages):
                    is_appended = line is not None
                elif records := locate(value, self._key):
                    for at, record in enumerate(records):
                        position = place.position + at
                        yield from self._in_record(record, None, place._replace(position=position))
                elif file.file in self.paths:
                    raise UnknownShapeError(value)
                else:
                    self.omissions.skip("log", "of no known format", place.name)

    def _spooled(self, value: Any, place: TracePlace, spans: Spool, messages: Spool) -> bool:
        """Whether the value is spans or one message, and was put aside to be read with its like."""
        found = False
        for span in spans_in(value):
            spans.add(span.trace, (slimmed(span), str(place.file), place.name, place.line))
            found = True
        if found or not isinstance(value, dict) or "messages" in value:
            return found
        if is_whole_message(value) or (messages and ("type" in value or is_message(value))):
            session = session_of(value)
            messages.add(session, (value, place, session))
            return True
        return False

    def _in_messages(
        self, rows: list[tuple[Any, TracePlace, str]], file: TracePlace
    ) -> Iterator[_Found]:
        values = [value for value, _, _ in rows]
        record = TraceRecord(values, values, {"id": rows[0][2]})
        try:
            yield from self._in_record(record, None, file)
        except MessageError as error:
            place = rows[min(error.position, len(rows) - 1)][1]
            raise InputError(error.reason, place.file, place.line) from None
        except InputError as error:
            raise InputError(error.reason, file.file) from None

    def _in_record(
        self, record: TraceRecord, owner: TraceFormat | None, place: TracePlace
    ) -> Iterator[_Found]:
        owner = owner or message_format(record)
        record.keep_orphans = self._keep_orphans
        record.earlier = self._by_reply.get(previous_id(record.keys))
        found = read_record(record, owner)
        if not found:
            self.omissions.skip("log", "with no message in it", str(place))
        for conversation in found:
            if isinstance(dig(record.reply, "output"), list) and (id := dig(record.reply, "id")):
                self._by_reply[str(id)] = conversation
                if len(self._by_reply) > _REPLIES_KEPT:
                    self._by_reply.popitem(last=False)
            repeats = owner.repeats_history or _is_request(record, conversation)
            yield conversation, place, RepeatRule.WITH_IDS if repeats else RepeatRule.NEVER

    def _in_trace(self, rows: list[tuple[Any, str, str, int | None]]) -> Iterator[_Found]:
        places = {span.id: TracePlace(Path(file), name, line) for span, file, name, line in rows}
        first = places[rows[0][0].id]
        try:
            with plain_data():
                found = assemble(row[0] for row in rows)
        except InputError as error:
            place = places[error.span.id] if isinstance(error, SpanError) else first
            raise place.error(error.reason) from None
        if not found:
            self.omissions.skip("trace", "with no span of a model or a tool", first.name)
        return ((conversation, first, RepeatRule.WITHOUT_IDS) for conversation in found)


def place_of(file: Path, named: Path) -> TracePlace:
    name = file.name if file == named else file.relative_to(named).as_posix()
    return TracePlace(file, name.encode(errors="backslashreplace").decode())


def _number_in(name: str) -> int:
    return int(found[0]) if (found := re.search(r"\d+", name)) else -1


def _is_saved_alone(value: Any, file: TracePlace) -> bool:
    is_numbered = isinstance(value, dict) and _number_in(file.file.name) >= 0
    return is_numbered and any(format.is_saved_alone(value) for format in MESSAGE_FORMATS)


def _is_request(record: TraceRecord, conversation: Conversation) -> bool:
    """One with labels, or with an id and no reply, is a conversation in its own right."""
    if record.reply is None and ("model" not in as_object(record.value) or conversation.id):
        return False
    return bool(record.messages) and conversation.labels == Labels(error=conversation.labels.error)


def _is_unfinished_line(file: Path, line: int | None) -> bool:
    """Whether that is the last line and has no ending, as when its writer was killed."""
    with file.open("rb") as opened:
        endings = sum(block.count(b"\n") for block in iter(lambda: opened.read(1 << 20), b""))
    return line == endings + 1


@contextmanager
def _blaming(place: TracePlace) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise place.error(error.reason) from None
