"""All that one conversation's gate has seen, in order, kept in step with a store."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from enum import StrEnum
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from injectscope.core.conversation import ToolCall
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import StorageError
from injectscope.core.limits import MAX_GATED_CONVERSATION
from injectscope.gate.compiling import Needs
from injectscope.gate.expressions import Truth
from injectscope.gate.history import NOT_KEPT, UNSEEN_MEDIA, History, ToolOutput
from injectscope.gate.names import is_named
from injectscope.gate.values import number

if TYPE_CHECKING:
    from injectscope.gate.memory import Memory

Result = TypeVar("Result")
_MOST_TRIES, _REST_SECONDS = 200, 1.0
_UNSHOWN = "unshown"


class Stage(StrEnum):
    REFUSED = "refused"
    """It did not run, and counts toward nothing."""
    ASKED = "asked"
    ALLOWED = "allowed"
    STARTED = "started"

    @property
    def waits(self) -> bool:
        return self in (Stage.ASKED, Stage.ALLOWED)


class Typed(NamedTuple):
    key: str
    text: str | None
    """None where the store did not keep it."""


class Read(NamedTuple):
    key: str
    output: ToolOutput
    is_whole: bool = True


class Made(NamedTuple):
    key: str
    id: str
    call: ToolCall
    stage: Stage
    digest: str
    """Of the whole call, of which the store may have kept less."""

    @classmethod
    def new(cls, id: str, call: ToolCall, stage: Stage) -> Made:
        return cls(os.urandom(8).hex(), id, call, stage, call_digest(call))

    @property
    def is_whole(self) -> bool:
        return call_digest(self.call) == self.digest

    def unshown(self) -> Read:
        """Stands for what a provider's own tool returned, unless and until that is shown."""
        return Read(f"{self.key}-{_UNSHOWN}", ToolOutput.unshown(self.call))

    def answer_key(self, text: str) -> str:
        return f"{self.key}-{text_digest(text)[:12]}"


class Missed(NamedTuple):
    key: str
    """`TURNS` or `MEDIA`."""


TURNS, MEDIA = "turns", "media"
Event = Typed | Read | Made | Missed


def call_digest(call: ToolCall) -> str:
    return json_digest([call.tool, call.arguments])[:24]


class Journal:
    """An event replaces the one that has its key. Its owner holds a lock around every use."""

    def __init__(
        self, needs: Callable[[], Needs], memory: Memory | None = None, conversation: str = ""
    ) -> None:
        self.events: dict[str, Event] = {}
        self.calls: dict[str, Made] = {}
        self.ran: tuple[ToolCall, ...] = ()
        """The calls that started before the first that still waits."""
        self.recent: dict[str, Made] = {}
        """That one, and all after it."""
        self._latest: dict[str, str] = {}
        self.is_shown: dict[str, bool] = {}
        """By the key of each call that has a stand-in for its output: whether the real one came."""
        self.failure: StorageError | None = None
        """Why the store could not be used just now."""
        self._own_needs, self._memory, self._conversation = needs, memory, conversation
        self._other_needs = Needs()
        self._read: History | None = History()
        self._lacks_typed = False
        self._unsaved: dict[str, Event] = {}
        self._length, self._last_row, self._retry_at = 0, "", 0.0

    def keep_too(self, needs: Needs) -> None:
        self._other_needs = Needs.joined([self._other_needs, needs])

    def _needs(self) -> Needs:
        return Needs.joined([self._own_needs(), self._other_needs])

    def change(self, events_and_result: Callable[[], tuple[list[Event], Result]]) -> Result:
        """Work on the latest state, and store the outcome only if nobody has changed that since.

        Where the store fails, the work is done on a history that is marked as partial, and its
        events are stored once the store is back.
        """
        if self._memory and time.monotonic() >= self._retry_at:
            try:
                return self._change_stored(self._memory, events_and_result)
            except StorageError as error:
                self.failure, self._retry_at = error, time.monotonic() + _REST_SECONDS
        events, result = events_and_result()
        for event in events:
            self._apply(event)
            if self._memory:
                self._unsaved[event.key] = event
        return result

    def _change_stored(
        self, memory: Memory, events_and_result: Callable[[], tuple[list[Event], Result]]
    ) -> Result:
        for _ in range(_MOST_TRIES):
            self._load(memory)
            self.failure = None
            events, result = events_and_result()
            new = (e for e in events if isinstance(e, Made) or e.key not in self.events)
            rows = [_row(event, self._needs()) for event in (*self._unsaved.values(), *new)]
            if not rows or memory.append(self._conversation, self._length, rows):
                self._length += len(rows)
                self._last_row = rows[-1] if rows else self._last_row
                self._unsaved.clear()
                for event in events:
                    self._apply(event)
                return result
        raise StorageError("The gate's memory of this conversation changes too fast to be read.")

    def _load(self, memory: Memory) -> None:
        rows = memory.read(self._conversation, max(self._length - 1, 0))
        if self._length and rows[:1] == [self._last_row]:
            del rows[0]
        elif self._length:  # The store has lost what this gate still knows.
            self._unsaved, self._length = dict(self.events), 0
            rows = memory.read(self._conversation, 0)
        for event in map(_event, rows):
            if (known := self.calls.get(event.key)) and isinstance(event, Made):
                if event.key not in self._unsaved:
                    self._apply(known._replace(stage=event.stage))
            elif event.key not in self.events:
                self._apply(event)
        self._length += len(rows)
        self._last_row = rows[-1] if rows else self._last_row

    def _apply(self, event: Event) -> None:
        is_new = event.key not in self.events
        call, _, answer = event.key.partition("-")
        if answer == _UNSHOWN:
            self.is_shown.setdefault(call, False)
        elif isinstance(event, Read) and self.is_shown.get(call) is False:
            self.is_shown[call], self._read = True, None
        if isinstance(event, Made):
            self._apply_call(event)
        elif isinstance(event, Read) and is_new and self._read:
            if self._read.size > MAX_GATED_CONVERSATION:  # Every call is denied by now.
                return
            self._read = self._read.with_output(event.output)
        else:
            self._read = None
        self.events[event.key] = event

    def _apply_call(self, made: Made) -> None:
        if made.key not in self.calls:
            self._latest[made.id] = made.key
        elif made.key not in self.recent:
            self.ran, self.recent = (), dict(self.calls)
        self.calls[made.key] = self.recent[made.key] = made
        settled = list(takewhile(lambda each: not each.stage.waits, self.recent.values()))
        self.ran += tuple(each.call for each in settled if each.stage is Stage.STARTED)
        for each in settled:
            del self.recent[each.key]

    def latest(self, id: str) -> Made | None:
        return self.calls.get(self._latest.get(id, ""))

    @property
    def size(self) -> int:
        """Roughly, in characters. It may be read without the lock."""
        return (read.size if (read := self._read) else 0) + 500 * len(self.events)

    def _what_was_read(self) -> History:
        if self._read is None:
            replaced = {
                f"{call}-{_UNSHOWN}" for call, is_shown in self.is_shown.items() if is_shown
            }
            events = [event for event in self.events.values() if event.key not in replaced]
            typed = [event.text for event in events if isinstance(event, Typed)]
            outputs = tuple(event.output for event in events if isinstance(event, Read))
            self._read = History(tuple(text for text in typed if text is not None), outputs)
            self._lacks_typed = None in typed
        return self._read

    def history(self, recent: Iterable[Made], vouched: Mapping[str, Any]) -> History:
        """With the calls in `ran`, and these of the `recent` ones."""
        history = self._what_was_read()
        lacks_turns = self.failure is not None or TURNS in self.events
        if lacks_turns or (self._lacks_typed and self._needs().typed):
            history = replace(history, is_partial=True)
        if MEDIA in self.events:
            history = history.with_output(UNSEEN_MEDIA)
        return history.with_calls(self.ran + tuple(made.call for made in recent), vouched)


def _row(event: Event, needs: Needs) -> str:
    """With no more text than the rules need."""
    fields: list[Any]
    match event:
        case Typed(key, text):
            fields = ["typed", key, text if needs.typed else None]
        case Read(key, output, is_whole) if is_whole and _is_among(output.tool, needs.outputs_of):
            arguments = output.call and output.call.arguments
            fields = ["read", key, output.tool, output.text, arguments, output.error]
            fields.append(output.readable)
        case Read(key, output):
            fields = ["read", key, output.tool]
        case Made(key, id, call, stage, digest):
            fields = [
                "made",
                key,
                id,
                call.tool,
                _kept_arguments(call, stage, needs),
                stage,
                digest,
            ]
        case Missed(key):
            fields = ["missed", key]
    return json.dumps(fields, separators=(",", ":"))


def _event(row: str) -> Event:
    try:
        match json.loads(row):
            case ["typed", key, text]:
                return Typed(key, text)
            case ["read", key, tool, text, None, *_]:
                return Read(key, ToolOutput(tool, text))
            case ["read", key, tool, text, arguments, error, readable]:
                call = ToolCall(tool=tool, arguments=arguments)
                return Read(key, ToolOutput.of(call, text, error, readable))
            case ["read", key, tool]:
                call = ToolCall(tool=tool, arguments={})
                return Read(key, ToolOutput.of(call, "", readable=False), is_whole=False)
            case ["made", key, id, tool, arguments, stage, digest]:
                return Made(key, id, ToolCall(tool=tool, arguments=arguments), Stage(stage), digest)
            case ["missed", key]:
                return Missed(key)
    except ValueError:
        pass
    return Missed(TURNS)  # Damaged, or written by a later release.


def _is_among(tool: str, globs: frozenset[str]) -> bool:
    return is_named(globs, tool, ()) is not Truth.NO


def _kept_arguments(call: ToolCall, stage: Stage, needs: Needs) -> Any:
    """An output is told from an echo by its call's arguments, and a total needs only numbers."""
    if stage is not Stage.REFUSED and _is_among(call.tool, needs.outputs_of):
        return call.arguments
    if stage is Stage.REFUSED or not _is_among(call.tool, needs.amounts_of) or not call.named:
        return {} if call.arguments == {} else NOT_KEPT
    keys = {key.partition(".")[0] for key in needs.keys}
    return {name: each if name in keys else _numbers(each) for name, each in call.named.items()}


def _numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    return NOT_KEPT if value and isinstance(value, str) and number(value) is None else value
