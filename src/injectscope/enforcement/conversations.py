"""Finding the gate of the conversation that a request goes on with.

A `scope`, such as the digest of an API key, keeps conversations apart that must never meet.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence

from injectscope.core.conversation import Call, Conversation, Role, Utterance
from injectscope.core.digests import json_digest
from injectscope.core.errors import StorageError
from injectscope.core.limits import MIB
from injectscope.gate.decisions import CallGate
from injectscope.gate.journal import call_digest
from injectscope.gate.memory import Memory
from injectscope.gate.session import Gate

_ROOM, _GATE_OVERHEAD, _MOST_MARKS_KEPT = 48 * MIB, 4096, 100_000
_COUNTER = re.compile(r"[^\d]*\d{0,6}(-\d+)?")
"""An id such as `call_0`, which many conversations have."""
_SHORTEST_OWN_REPLY = 80
"""A shorter one may well be said, word for word, in another conversation."""


class Conversations:
    """It keeps the gates that were used last, since reading one back parses its outputs again."""

    def __init__(self, policy: CallGate, memory: Memory, kept_seconds: float) -> None:
        self._policy, self._memory, self._kept_seconds = policy, memory, kept_seconds
        self._gates: OrderedDict[str, tuple[Gate, int, float]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()
        self._own_marks: OrderedDict[str, str] = OrderedDict()
        """Those made here, which stand in while the store fails."""
        self._unsaved: list[tuple[str, Collection[str]]] = []

    def gate(self, id: str) -> Gate:
        with self._lock:
            gate, size, used = self._gates.pop(id, (None, 0, 0.0))
            if gate is None or time.monotonic() - used > self._kept_seconds:
                gate = Gate(self._policy, memory=self._memory, conversation=id)
            grown = gate.journal.size + _GATE_OVERHEAD
            self._gates[id], self._size = (gate, grown, time.monotonic()), self._size + grown - size
            while self._size > _ROOM and len(self._gates) > 1:
                self._size -= self._gates.popitem(last=False)[1][1]
            return gate

    def new(self) -> Gate:
        return self.gate(os.urandom(12).hex())

    def named(self, scope: str, name: str) -> Gate:
        return self.gate(mark_of(scope, "name", name))

    def recognise(self, scope: str, shown: Conversation, ids: Sequence[str] = ()) -> Gate:
        """By a reply's `ids`, or by what an earlier reply said. It is new if nothing is known.

        Where it surely goes on from earlier turns, and which is not sure, the new gate knows that
        it lacks them.
        """
        sure, vague = _marks(scope, shown)
        sure = [*(mark_of(scope, "reply", id) for id in ids), *sure]
        whole = _whole_mark(scope, shown)
        found, has_failed = self.find([*sure, *vague, whole] if sure or vague else [])
        if own := next((found[m] for m in sure if len(found.get(m, ())) == 1), None):
            return self.gate(own[0])
        if len(same := found.get(whole, [])) == 1 and self.gate(same[0]).knows_only(shown):
            return self.gate(same[0])
        gate = self.new()
        if ids or (not same and (found or has_failed)):
            gate.miss_turns()
        return gate

    def remember(
        self, scope: str, gate: Gate, shown: Conversation, ids: Sequence[str] = ()
    ) -> None:
        """So that it is recognised. `shown` ends with the reply, as the agent was given it."""
        last = len(shown.entries)
        while last and _is_the_models(shown.entries[last - 1]):
            last -= 1
        sure, vague = _marks(scope, shown.model_copy(update={"entries": shown.entries[last:]}))
        marks = [*(mark_of(scope, "reply", id) for id in ids if id), *sure, *vague]
        self.mark(gate, marks + [_whole_mark(scope, shown)] * gate.knows_only(shown))

    def mark(self, gate: Gate, marks: Collection[str]) -> None:
        with self._lock:
            for mark in marks:
                is_shared = self._own_marks.pop(mark, gate.conversation) != gate.conversation
                self._own_marks[mark] = "" if is_shared else gate.conversation
            while len(self._own_marks) > _MOST_MARKS_KEPT:
                self._own_marks.popitem(last=False)
            self._unsaved = [*self._unsaved[-_MOST_MARKS_KEPT:], (gate.conversation, marks)]
        if not gate.journal.failure:
            self._save_marks()

    def find(self, marks: Collection[str]) -> tuple[dict[str, list[str]], bool]:
        """The conversations of each mark that is known, and whether the store failed."""
        try:
            if self._save_marks():
                return self._memory.find(marks) if marks else {}, False
        except StorageError:
            pass
        with self._lock:
            return {m: [id] for m in marks if (id := self._own_marks.get(m))}, bool(marks)

    def _save_marks(self) -> bool:
        with self._lock:
            waiting, self._unsaved = self._unsaved, []
        try:
            while waiting:
                self._memory.mark(*waiting[-1])
                waiting.pop()
        except StorageError:
            with self._lock:
                self._unsaved += waiting
        return not waiting


def mark_of(scope: str, kind: str, *facts: object) -> str:
    return json_digest([scope, kind, *facts])[:24]


def _marks(scope: str, shown: Conversation) -> tuple[list[str], list[str]]:
    """Those that only one conversation should have, and those that many may."""
    sure, vague = list[str](), list[str]()
    for entry in shown.entries:
        if isinstance(entry, Call):
            is_vague = _COUNTER.fullmatch(entry.id) and len(entry.id.rpartition("_")[2]) < 16
            facts = call_digest(entry.call) if is_vague else entry.id
            (vague if is_vague else sure).append(mark_of(scope, "call", facts))
        elif isinstance(entry, Utterance) and entry.role is Role.ASSISTANT and entry.text.strip():
            text = entry.text.strip()
            is_vague = len(text) < _SHORTEST_OWN_REPLY
            (vague if is_vague else sure).append(mark_of(scope, "said", text))
    return sure, vague


def _whole_mark(scope: str, shown: Conversation) -> str:
    """Of all that was typed and called up to the last reply. Known, it shows that none is cut."""
    spoken = [n for n, entry in enumerate(shown.entries) if _is_the_models(entry)]
    return mark_of(scope, "whole", list(_typed_and_called(shown, spoken[-1] + 1 if spoken else 0)))


def _typed_and_called(shown: Conversation, end: int) -> Iterator[str]:
    for entry in shown.entries[:end]:
        if isinstance(entry, Call):
            yield call_digest(entry.call)
        elif isinstance(entry, Utterance) and entry.role is Role.USER:
            yield entry.text.strip()


def _is_the_models(entry: object) -> bool:
    return isinstance(entry, Call) or getattr(entry, "role", None) is Role.ASSISTANT
