"""Finding the gate of the conversation that a request goes on with.

A `scope`, such as the digest of an API key, keeps conversations apart that must never meet.
"""

from __future__ import annotations

import itertools
import os
import re
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Collection, Sequence

from injectscope.core.conversation import Conversation, Utterance
from injectscope.core.digests import json_digest
from injectscope.core.errors import StorageError
from injectscope.core.limits import MIB
from injectscope.enforcement.open_replies import (
    AmbiguousError,
    OpenReplies,
    is_short,
    is_the_models,
    steps_of,
)
from injectscope.enforcement.open_replies import mark_of as mark_of
from injectscope.gate.decisions import CallGate
from injectscope.gate.journal import Made, Read, Stage
from injectscope.gate.memory import Memory
from injectscope.gate.session import Gate

_ROOM, _GATE_OVERHEAD, _MOST_MARKS_KEPT = 48 * MIB, 4096, 100_000
_COUNTER = re.compile(r"[^\d]*\d{0,6}(-\d+)?")
"""An id such as `call_0`, which many conversations have."""
_MOST_IDS_SOUGHT, _MOST_GROWING, _MOST_INHERITED = 16, 32, 8
_RANDOM_ID = re.compile(r"\b(?:call|toolu)_[A-Za-z0-9_]{16,64}\b")
_GREETING = re.compile(
    r"(?i)\W*(?:(?:hi|hello|hey|welcome|good (?:morning|afternoon|evening|day))(?: \w+)?\W*)?"
    r"(?:(?:how|what) (?:can|may) i (?:help|assist|do)(?: for)?(?: you)?(?: with)?(?: today)?\W*)?"
)
_EVERY_SCOPE = "*"


class Conversations:
    """It keeps the gates that were used last, since reading one back parses its outputs again."""

    def __init__(self, policy: CallGate, memory: Memory, kept_seconds: float) -> None:
        self._policy, self._memory, self._kept_seconds = policy, memory, kept_seconds
        self._gates: OrderedDict[str, tuple[Gate, int, float]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()
        self._growing: deque[str] = deque()
        """A gate grows after it is handed out, so it is weighed again a little later."""
        self._own_marks: OrderedDict[str, str] = OrderedDict()
        """Those made here, which stand in while the store fails."""
        self._unsaved: deque[tuple[str, Collection[str]]] = deque(maxlen=_MOST_MARKS_KEPT)
        self._saving = threading.Lock()
        self._open = OpenReplies(memory)

    def gate(self, id: str) -> Gate:
        with self._lock:
            gate, size, used = self._gates.pop(id, (None, 0, 0.0))
            if gate is None or time.monotonic() - used > self._kept_seconds:
                gate = Gate(self._policy, memory=self._memory, conversation=id)
            self._gates[id] = gate, size, time.monotonic()
            self._weigh(id)
            self._growing.append(id)
            if len(self._growing) > _MOST_GROWING:
                self._weigh(self._growing.popleft())
            while self._size > _ROOM and len(self._gates) > 1:
                self._size -= self._gates.popitem(last=False)[1][1]
            return gate

    def _weigh(self, id: str) -> None:
        if id in self._gates:
            gate, size, used = self._gates[id]
            grown = gate.journal.size + _GATE_OVERHEAD
            self._gates[id], self._size = (gate, grown, used), self._size + grown - size

    def new(self) -> Gate:
        return self.gate(os.urandom(12).hex())

    def going_on_from(self, parents: Collection[str], shown: Conversation) -> Gate:
        """For a history that only quotes these, as another customer could. So it gets a copy."""
        gate = self.new()
        if 0 < len(parents) <= _MOST_INHERITED:
            gate.inherit([self.gate(id) for id in parents], shown)
        elif parents:
            gate.miss_turns()
        return gate

    def quoted_in(self, scope: str, text: str) -> set[str]:
        """The conversations whose calls' ids it holds, as a transcript does."""
        ids = _RANDOM_ID.findall(text)[-_MOST_IDS_SOUGHT:]
        found, _ = self.find([mark_of(scope, "call", id) for id in ids])
        return {conversation for each in found.values() for conversation in each}

    def named(self, scope: str, name: str) -> Gate:
        return self.gate(mark_of(scope, "name", name))

    def recognise(self, scope: str, shown: Conversation, ids: Sequence[str] = ()) -> Gate:
        """It is new if nothing is known. `ids` name turns that the request only refers to."""
        if not (gate := self.by_ids(scope, ids) or self.by_history(scope, shown)):
            self.check_ids(scope, gate := self.new(), ids)
        return gate

    def by_ids(self, scope: str, ids: Sequence[str]) -> Gate | None:
        """A server that gives an id twice means the latest."""
        marks = [mark_of(scope, "reply", id) for id in ids]
        found, _ = self.find(marks)
        return next((self.gate(found[mark][0]) for mark in marks if mark in found), None)

    def check_ids(self, scope: str, gate: Gate, ids: Sequence[str]) -> None:
        """Tell the gate if any of them names turns that it has not seen."""
        marks = [mark_of(scope, "reply", id) for id in ids]
        found, _ = self.find(marks)
        if any(gate.conversation not in found.get(mark, ()) for mark in marks):
            gate.miss_turns()

    def check_other_scopes(self, scope: str, gate: Gate, shown: Conversation) -> None:
        """A renewed token is another scope, and must not wipe out what a window has dropped.

        Only a call's random id can show that. Nothing but the gap passes between the two gates.
        """
        if not shown.calls:
            return
        new = Conversation(entries=tuple(gate.unknown_calls(shown)))
        pairs = list(zip(_call_marks(_EVERY_SCOPE, new), _call_marks(scope, new), strict=True))
        found, _ = self.find([*itertools.chain(*pairs)])
        elsewhere = (found.get(anywhere, ()) for anywhere, here in pairs if here not in found)
        others = {ids[0] for ids in elsewhere if len(ids) == 1}
        if not all(self.gate(id).knows_only(shown) for id in others):
            gate.miss_turns()

    def by_history(self, scope: str, shown: Conversation) -> Gate | None:
        """If it goes on from turns that cannot be found, a new gate that knows it lacks them."""
        steps, by_call = steps_of(shown), _call_marks(scope, shown)
        cut, lost = mark_of(scope, "cut", steps), mark_of(scope, "lost", steps[-1:])
        is_unsure = False
        try:
            if steps and (claimed := self._open.claim(scope, steps)):
                gate = self.gate(claimed)
                if not gate.knows_only(shown):  # A retry would look like a whole conversation.
                    self.mark(gate, [cut])
                return gate
        except (AmbiguousError, StorageError):
            is_unsure = True
        found, has_failed = self.find([*by_call, *[cut, lost] * bool(steps)])
        for mark in [*by_call, *[cut] * (not is_unsure)]:
            if len(found.get(mark, ())) == 1:
                return self.gate(found[mark][0])
        if not (is_unsure or found or has_failed):
            return self._by_lone_reply(scope, steps, shown)
        gate = self.new()
        gate.miss_turns()
        return gate

    def _by_lone_reply(self, scope: str, steps: list[str], shown: Conversation) -> Gate | None:
        """A window may keep nothing but one short reply, which many conversations could have."""
        if len(steps) != 1:
            return None
        found, _ = self.find([mark := mark_of(scope, "lone reply", steps)])
        return self.going_on_from(set(found[mark]), shown) if found else None

    def remember(
        self, scope: str, gate: Gate, shown: Conversation, ids: Sequence[str] = ()
    ) -> None:
        """So that it is recognised. `shown` ends with the reply, as the agent was given it."""
        self.remember_ids(scope, gate, ids, shown)
        if steps := steps_of(shown):
            if gate.journal.calls and is_short(steps[-1]) and not _ends_with_a_greeting(shown):
                lone = mark_of(scope, "lone reply", steps[-1:])
                # One that opens the history is the application's own, unless it is a window's.
                if steps[0] != steps[-1] or self.find([lone])[0]:
                    self.mark(gate, [lone])
            try:
                is_whole = gate.knows_only(shown)
                self._open.add(scope, gate.conversation, _state(gate), steps, is_whole)
            except StorageError:
                self.mark(gate, [mark_of(scope, "lost", steps[-1:])])

    def remember_ids(
        self, scope: str, gate: Gate, ids: Sequence[str], shown: Conversation | None = None
    ) -> None:
        """Those of a reply, and of the calls that `shown` ends with."""
        entries = list(itertools.takewhile(is_the_models, reversed(shown.entries if shown else ())))
        marks = [mark_of(scope, "reply", id) for id in ids if id]
        calls = Conversation(entries=tuple(entries))
        if marks := marks + _call_marks(scope, calls) + _call_marks(_EVERY_SCOPE, calls):
            self.mark(gate, marks)

    def mark(self, gate: Gate, marks: Collection[str]) -> None:
        with self._lock:
            for mark in marks:
                is_shared = self._own_marks.pop(mark, gate.conversation) != gate.conversation
                self._own_marks[mark] = "" if is_shared else gate.conversation
            while len(self._own_marks) > _MOST_MARKS_KEPT:
                self._own_marks.popitem(last=False)
            self._unsaved.append((gate.conversation, marks))
        self._save_marks()

    def find(self, marks: Collection[str]) -> tuple[dict[str, list[str]], bool]:
        """The conversations of each mark that is known, and whether the store failed."""
        if not marks:
            return {}, False
        try:
            if self._save_marks():
                return self._memory.find(marks), False
        except StorageError:
            pass
        with self._lock:
            return {m: [id] for m in marks if (id := self._own_marks.get(m))}, True

    def _save_marks(self) -> bool:
        """A mark leaves the list only once it is stored, so that no search can miss it."""
        with self._saving:
            try:
                while self._unsaved:
                    self._memory.mark(*self._unsaved[0])
                    with self._lock:
                        self._unsaved.popleft()
            except StorageError:
                return False
        return True


def _ends_with_a_greeting(shown: Conversation) -> bool:
    """An application may open every history with one, and its model may say the same."""
    last = shown.entries[-1]
    return isinstance(last, Utterance) and _GREETING.fullmatch(last.text[:200]) is not None


def _call_marks(scope: str, shown: Conversation) -> list[str]:
    """Of the ids that only one conversation should have, the latest first."""
    ids = (call.id for call in reversed(shown.calls))
    own = (id for id in ids if len(id.rpartition("_")[2]) >= 16 or not _COUNTER.fullmatch(id))
    return [mark_of(scope, "call", id) for id in itertools.islice(own, _MOST_IDS_SOUGHT)]


def _state(gate: Gate) -> str:
    """The digest of what it has seen, without the keys that are random."""
    seen: list[str] = []
    for event in list(gate.journal.events.values()):
        if isinstance(event, Made):
            seen += [event.digest] * (event.stage is not Stage.REFUSED)
        else:
            call, _, text = event.key.partition("-")
            is_answer = isinstance(event, Read) and call in gate.journal.calls
            seen.append(text if is_answer else event.key)
    return json_digest(seen)[:16]
