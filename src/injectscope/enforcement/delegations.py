"""Telling a prompt that a model wrote from a person's, which look the same on the wire.

A sub-agent's prompt holds an argument of the call that started it, and a summary holds the reply
that it came in. Copies share the digests of such phrases through a log in their store.
"""

from __future__ import annotations

import html
import json
import re
import threading
import time
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from injectscope.core.conversation import Call, Entry, Role, Utterance, items_of
from injectscope.core.digests import json_digest, text_digest
from injectscope.core.errors import StorageError
from injectscope.gate.memory import Memory
from injectscope.protocols.builder import ends_the_run

_LOG_SECONDS = 3600
"""Each hour has a log, and the last two are searched."""
_MOST_LOGS, _MOST_PHRASES, _MOST_SEARCHED = 2000, 64, 1_000_000
_FEWEST_WORDS, _FEWEST_LETTERS, _MOST_WORDS = 2, 10, 24
_SENTENCE_WORDS, _SUMMARY_WORDS = 5, 10
_WORD = re.compile(r"[a-z0-9]+|[^\W_]")
_BETWEEN_WORDS = r"(?:\\[nrt]|[\W_])*+"
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_HANDS_OVER = re.compile(r"task|prompt|instruction|input|agent|delegat", re.IGNORECASE)


class Phrase(NamedTuple):
    conversation: str
    call_id: str
    """Empty for a reply's text."""
    is_telling: bool
    """Unlike a name or an address, it is unlikely to be in another's message by chance."""
    start: int
    length: int
    digest: str


class _Log:
    def __init__(self) -> None:
        self.length, self.lock = 0, threading.Lock()
        self.by_start: defaultdict[int, list[Phrase]] = defaultdict(list)
        self.unsaved: list[str] = []

    def take_in(self, rows: Iterable[str]) -> None:
        for row in rows:
            with suppress(ValueError, TypeError):
                phrase = Phrase(*json.loads(row))
                self.by_start[phrase.start].append(phrase)


class Delegations:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._logs: OrderedDict[str, _Log] = OrderedDict()

    def note_call(self, scope: str, conversation: str, call: Call, typed: Iterable[str]) -> None:
        """Its phrases, but for those that its own user typed, as anybody else might."""
        found = [
            (words, len(text.split()) >= _SENTENCE_WORDS or bool(_HANDS_OVER.search(where)))
            for where, text in _texts_of(call)
            if len(words := _words(text[:4000])[:_MOST_WORDS]) >= _FEWEST_WORDS
            and sum(map(len, words)) >= _FEWEST_LETTERS
        ]
        if found and not ends_the_run(call.call.tool):
            own = f" {' '.join(_words(' '.join(typed)))} "
            found.sort(key=lambda pair: not pair[1])
            new = [pair for pair in found[:_MOST_PHRASES] if f" {' '.join(pair[0])} " not in own]
            self._add(scope, [_phrase(conversation, call.id, *pair) for pair in new])

    def note_reply(self, scope: str, conversation: str, text: str, given: Iterable[str]) -> None:
        """Its start and a later part, since harnesses cut off what precedes the summary.

        What it copies from the texts that it was `given` may stand in any conversation.
        """
        if len(words := _words(text)) >= _SUMMARY_WORDS:
            starts = {0, max(0, len(words) * 3 // 4 - _MOST_WORDS)}
            parts = (words[at : at + _MOST_WORDS] for at in starts)
            known = " ".join(given).lower()
            own = (part for part in parts if not re.search(_BETWEEN_WORDS.join(part), known))
            self._add(scope, [_phrase(conversation, "", part, True) for part in own])

    def phrases_in(self, scope: str, text: str) -> set[Phrase]:
        words, found = _words(text), set[Phrase]()
        starts = [_start(words[at : at + _FEWEST_WORDS]) for at in range(len(words) - 1)]
        for hours_ago in (0, 1):
            name, log = self._log(scope, hours_ago)
            with log.lock:
                with suppress(StorageError):
                    self._synchronise(name, log)
                for at, start in enumerate(starts):
                    if alike := log.by_start.get(start):
                        lengths = {phrase.length for phrase in alike}
                        digests = {n: _digest(words[at : at + n]) for n in lengths}
                        found.update(p for p in alike if digests[p.length] == p.digest)
        return found

    def _add(self, scope: str, phrases: list[Phrase]) -> None:
        if phrases:
            name, log = self._log(scope, 0)
            with log.lock, suppress(StorageError):
                log.take_in(rows := [json.dumps(phrase) for phrase in phrases])
                log.unsaved += rows
                self._synchronise(name, log)

    def _synchronise(self, name: str, log: _Log) -> None:
        while True:
            log.take_in(rows := self._memory.read(name, log.length))
            log.length += len(rows)
            if not log.unsaved:
                return
            if self._memory.append(name, log.length, log.unsaved):
                log.length, log.unsaved = log.length + len(log.unsaved), []
                return
            if not self._memory.read(name, max(log.length - 1, 0)):  # The store has lost it.
                log.length = 0

    def _log(self, scope: str, hours_ago: int) -> tuple[str, _Log]:
        hour = int(time.time() // _LOG_SECONDS)
        name = f"{json_digest([scope, 'phrases'])[:24]}-{hour - hours_ago}"
        with self._lock:
            log = self._logs.setdefault(name, _Log())
            self._logs.move_to_end(name)
            while len(self._logs) > _MOST_LOGS or _hour_of(next(iter(self._logs))) < hour - 1:
                self._logs.popitem(last=False)
        return name, log


def new_prompts(entries: Sequence[Entry]) -> list[Utterance]:
    """The user's messages that the model has not yet answered."""
    found: list[Utterance] = []
    for entry in reversed(entries):
        if not isinstance(entry, Utterance) or entry.role is Role.ASSISTANT:
            break
        found += [entry] * (entry.role is Role.USER)
    return found


def _hour_of(name: str) -> int:
    return int(name.rpartition("-")[2])


def _texts_of(call: Call) -> Iterator[tuple[str, str]]:
    for name, value in (call.call.named or {"input": call.call.arguments}).items():
        where = f"{call.call.tool} {name}"
        yield from ((where, item) for item in items_of(value) if isinstance(item, str))


def _words(text: str) -> list[str]:
    """The same under a template that quotes, escapes, indents or wraps the text."""
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else " ", text[:_MOST_SEARCHED])
    return _WORD.findall(html.unescape(text).lower())


def _phrase(conversation: str, call_id: str, words: list[str], is_telling: bool) -> Phrase:
    start = _start(words[:_FEWEST_WORDS])
    return Phrase(conversation, call_id, is_telling, start, len(words), _digest(words))


def _start(words: list[str]) -> int:
    return zlib.crc32(" ".join(words).encode())


def _digest(words: list[str]) -> str:
    return text_digest(" ".join(words))[:16]
