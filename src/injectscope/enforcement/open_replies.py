"""Replies that no request has gone on from yet. A history that ends in one shows whose it is.

Ids do not, where a server counts them from zero or a reply is plain text. So conversations are told
apart by all that they show, and each open reply can be claimed only once.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from injectscope.core.conversation import Call, Conversation, Entry, Output, Role
from injectscope.core.digests import json_digest, text_digest
from injectscope.gate.journal import call_digest
from injectscope.gate.memory import Memory
from injectscope.protocols.builder import UNKNOWN_TOOL

_WINDOWS = (4, 2, 1)
"""In replies."""
_MOST_STEPS, _SHORTEST_TELLING_TEXT, _ABANDONED_SECONDS = 200, 80, 3600
_RENAMED = re.compile(r"-\d+$")
"""What a reader adds to an id that it has met before."""
_CALLS, _LONG, _SHORT, _OUTPUT, _TEXT = "CLSot"
_REPLIES = (_CALLS, _LONG, _SHORT)


class AmbiguousError(Exception):
    """The history fits several conversations that have done different things."""


class OpenReply(NamedTuple):
    conversation: str
    state: str
    """Conversations that have the same are twins, and either may go on as the other."""
    steps: list[str]
    is_whole: bool
    """The steps hold all that its gate has seen."""
    marks: list[str]
    time: float


def mark_of(scope: str, kind: str, *facts: object) -> str:
    return json_digest([scope, kind, *facts])[:24]


def steps_of(shown: Conversation) -> list[str]:
    """A letter and a digest for each reply, output and message, up to the last reply."""
    unsent = {c.id for c in shown.calls if c.hosted or c.call.tool == UNKNOWN_TOOL}
    entries = (
        entry
        for entry in shown.entries
        if (entry.id not in unsent if isinstance(entry, Call | Output) else entry.text.strip())
        and getattr(entry, "role", None) is not Role.SYSTEM
    )
    groups = [(is_reply, [*run]) for is_reply, run in itertools.groupby(entries, is_the_models)]
    steps: list[str] = []
    for is_reply, run in groups if groups and groups[-1][0] else groups[:-1]:
        steps += [_reply_step(run)] if is_reply else map(_other_step, run)
    return steps[-_MOST_STEPS:]


def is_short(step: str) -> bool:
    return step[0] == _SHORT


def is_the_models(entry: Entry) -> bool:
    return isinstance(entry, Call) or getattr(entry, "role", None) is Role.ASSISTANT


def _reply_step(run: list[Entry]) -> str:
    """Clients often drop the text beside a call, and a model's thoughts."""
    calls = [(_RENAMED.sub("", e.id), call_digest(e.call)) for e in run if isinstance(e, Call)]
    if calls:
        return _CALLS + json_digest(calls)[:12]
    said = "".join(entry.text for entry in run if not isinstance(entry, Call))
    said = "".join(said.rpartition("</think>")[2].split())
    return (_LONG if len(said) >= _SHORTEST_TELLING_TEXT else _SHORT) + text_digest(said)[:12]


def _other_step(entry: Entry) -> str:
    text = "" if isinstance(entry, Call) else entry.text.strip()
    return (_OUTPUT if isinstance(entry, Output) else _TEXT) + text_digest(text)[:12]


class OpenReplies:
    """Its methods raise `StorageError` when the store fails."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def add(self, scope: str, conversation: str, state: str, steps: list[str], whole: bool) -> None:
        first = next((step for step in steps if step[0] == _TEXT), "")
        marks = {*_marks(scope, steps), *_marks(scope, steps, first)}
        reply = OpenReply(conversation, state, steps, whole, sorted(marks), time.time())
        self._memory.append(id := f"reply-{os.urandom(12).hex()}", 0, [json.dumps(reply)])
        self._memory.mark(id, marks)

    def claim(self, scope: str, steps: list[str]) -> str | None:
        """The conversation that these steps go on from."""
        marks, lost = _marks(scope, steps), set[str]()
        while True:
            ids = dict.fromkeys(itertools.chain(*self._memory.find(marks).values()))
            found = {id: reply for id in ids if id not in lost and (reply := self._read(id))}
            if not (fitting := _fitting(found, steps)):
                return None
            if len({found[id].state for id in fitting}) > 1:
                raise AmbiguousError
            for id in fitting:
                is_mine = self._memory.append(id, 1, ["claimed"])
                self._memory.unmark(id, found[id].marks)
                if is_mine:
                    return found[id].conversation
                lost.add(id)

    def _read(self, id: str) -> OpenReply | None:
        with suppress(ValueError, TypeError, IndexError):
            return OpenReply(*json.loads(self._memory.read(id, 0)[0]))
        return None


def _marks(scope: str, steps: list[str], opening: str = "") -> list[str]:
    """What a window on these steps may keep: their last replies, and a message before those."""
    replies = [at for at, step in enumerate(steps) if step[0] in _REPLIES]
    marks = [mark_of(scope, "steps", steps)]
    for size in (size for size in _WINDOWS if size <= len(replies)):
        window = [steps[at] for at in replies[-size:]]
        texts = [step for step in steps[: replies[-size]] if step[0] == _TEXT]
        if before := opening or (texts[-1] if texts else ""):
            marks.append(mark_of(scope, "window", window, before))
        if size > 1 or not is_short(window[0]):  # Any conversation may have "Done." in it.
            marks.append(mark_of(scope, "window", window))
    return marks


def _fitting(found: dict[str, OpenReply], steps: list[str]) -> list[str]:
    """Those that had every reply that is shown, and most of the rest."""
    shown = Counter(steps)
    strange = {id: shown - Counter(reply.steps) for id, reply in found.items()}
    counts = {id: new.total() for id, new in strange.items() if not _replies_in([*new])}
    best = [id for id, count in counts.items() if count == min(counts.values())]
    whole = [id for id in best if found[id].is_whole and found[id].steps == steps]

    def may_have_slid(reply: OpenReply) -> bool:
        """Unless it is a twin that is a step ahead, and has never been seen to drop anything."""
        is_ahead = reply.is_whole and reply.steps[: len(steps)] == steps
        is_recent = time.time() - reply.time < _ABANDONED_SECONDS
        return is_recent and not is_ahead and _replies_in(reply.steps) <= _replies_in(steps) + 1

    return [id for id in best if not whole or id in whole or may_have_slid(found[id])]


def _replies_in(steps: Sequence[str]) -> int:
    return sum(step[0] in _REPLIES for step in steps)
