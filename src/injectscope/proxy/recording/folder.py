"""The folder of recorded conversations: a file for each, replaced as the conversation grows."""

from __future__ import annotations

import itertools
import json
import os
import secrets
import tempfile
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from injectscope.core.conversation import Call, Conversation, Entry, Gap, Output, Role
from injectscope.core.errors import InputError, StorageError
from injectscope.core.secrets import HIDDEN
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder
from injectscope.traces.formats.own import MARK, to_line

_MOST_OPEN = 100_000
"""Conversations that can still be continued. An older one would go on in a new file."""


class _Checkpoint(NamedTuple):
    """A conversation up to one message, output or reply."""

    digest: int
    """Of what a client sends back unchanged."""
    exact: int
    """Of the instructions and the calls' ids too, which tell twins apart but may be rewritten."""
    tail: int
    """Of the last reply and what follows it, which a shortened history keeps. 0 before any."""
    is_reply: bool
    length: int
    """In entries."""


class _Saved(NamedTuple):
    name: str
    end: _Checkpoint
    """As the agent last sent it."""
    tools: frozenset[str]
    is_joined: bool
    """The file holds entries that the agent no longer sends."""


class TraceFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, 0
        self._prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self._open: OrderedDict[str, _Saved] = OrderedDict()
        self._by_end: dict[int, list[_Saved]] = {}
        self._by_tail: dict[int, list[_Saved]] = {}
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            cause = "it is a file" if path.is_file() else error.strerror
            raise InputError(f"cannot be used as a folder for traces: {cause}.", path) from None

    def save(self, conversation: Conversation, keys: Collection[str], *, is_retry: bool) -> None:
        """In place of the conversation that it continues, or else in a new file."""
        steps = list(_steps(conversation))
        if not steps:
            return
        end, asked = steps[-1], steps[:-1] if steps[-1].is_reply else steps
        before, whole = self._continued(conversation, asked) or (None, conversation)
        if not before and self._is_saved(end) and (is_retry or any(s.is_reply for s in asked)):
            return
        name = before.name if before else f"{self._prefix}-{self.files + 1:06}"
        self._write(whole.model_copy(update={"id": name}), keys)
        if before:
            self._forget(before)
        else:
            self.files += 1
        tools = frozenset(tool.name for tool in whole.tools)
        is_joined = whole.entries is not conversation.entries
        self._open[name] = saved = _Saved(name, end, tools, is_joined)
        self._by_end.setdefault(end.digest, []).append(saved)
        self._by_tail.setdefault(end.tail, []).append(saved)
        if len(self._open) > _MOST_OPEN:
            self._forget(next(iter(self._open.values())))

    def _continued(
        self, conversation: Conversation, asked: list[_Checkpoint]
    ) -> tuple[_Saved, Conversation] | None:
        """The saved conversation that this one goes on from, and all that its file is to hold."""
        for step in reversed(asked):
            if twins := self._by_end.get(step.digest):
                before = next((saved for saved in twins if saved.end.exact == step.exact), twins[0])
                has_every_tool = before.tools <= {tool.name for tool in conversation.tools}
                if (has_every_tool and not before.is_joined) or not (saved := self._read(before)):
                    return before, conversation
                return before, _joined(
                    saved, conversation, step.length if before.is_joined else None
                )
            alike = self._by_tail.get(step.tail, []) if step.tail else []
            if len(alike) == 1 and (saved := self._read(alike[0])):
                made, known = (
                    [each.call for each in saved.calls],
                    conversation.entries[: step.length],
                )
                calls = (e.call for e in known if isinstance(e, Call))
                if all(call in made or call.tool == UNKNOWN_TOOL for call in calls):
                    return alike[0], _joined(saved, conversation, step.length)
        return None

    def _forget(self, saved: _Saved) -> None:
        del self._open[saved.name]
        for index, key in ((self._by_end, saved.end.digest), (self._by_tail, saved.end.tail)):
            index[key].remove(saved)
            if not index[key]:
                del index[key]

    def _is_saved(self, end: _Checkpoint) -> bool:
        return any(saved.end.exact == end.exact for saved in self._by_end.get(end.digest, ()))

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"

    def _read(self, saved: _Saved) -> Conversation | None:
        try:
            fields = json.loads(self._file(saved.name).read_bytes())
            return Conversation(**{key: value for key, value in fields.items() if key != MARK})
        except (OSError, ValueError):  # The user may have moved the file away.
            return None

    def _write(self, conversation: Conversation, keys: Collection[str]) -> None:
        """Under a hidden name first, so that a reader or a kill never meets half a file."""
        line = to_line(conversation)
        for key in sorted(keys, key=len, reverse=True):
            line = line.replace(json.dumps(key, ensure_ascii=False)[1:-1], HIDDEN)
        draft = self.path / f".{conversation.id}.part"
        try:
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(line.encode())
            draft.replace(self._file(conversation.id))
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise StorageError(f"{self.path} cannot be written: {error.strerror}.") from None


def _steps(conversation: Conversation) -> Iterator[_Checkpoint]:
    hosted = {call.id for call in conversation.calls if call.hosted}

    def is_replied(entry: Entry) -> bool:
        if isinstance(entry, Output):
            return entry.id in hosted
        return isinstance(entry, Call) or entry.role is Role.ASSISTANT

    digest, exact, tail, last = 0, hash(conversation.instructions), 0, ""
    counted = (pair for pair in enumerate(conversation.entries, 1) if _counts(pair[1]))
    for is_reply, group in itertools.groupby(counted, lambda pair: is_replied(pair[1])):
        for step in [list(group)] if is_reply else ([pair] for pair in group):
            entries = [entry for _, entry in step]
            gist, ids = _gist(entries) if is_reply else _text_alone(entries[0])
            digest, exact = hash((digest, is_reply, gist)), hash((exact, ids))
            # Calls are known by their ids, and a plain answer by what it answered.
            tail = hash((ids or last, gist)) if is_reply else tail and hash((tail, gist))
            last = gist
            yield _Checkpoint(digest, exact, tail, is_reply, step[-1][0])


def _joined(saved: Conversation, later: Conversation, repeated: int | None) -> Conversation:
    """With the tools that the agent no longer offers, and the entries that it no longer sends.

    `repeated` counts the later one's entries that are saved already, if it was shortened.
    """
    offered = {tool.name for tool in later.tools}
    tools = (*(tool for tool in saved.tools if tool.name not in offered), *later.tools)
    if repeated is None:
        return later.model_copy(update={"tools": tools})
    builder = ConversationBuilder(saved, keep_orphans=True)
    turns = 1 + max((call.turn or 0 for call in saved.calls), default=0)
    builder.extend(
        e.model_copy(update={"turn": turns + (e.turn or 0)}) if isinstance(e, Call) else e
        for e in later.entries[repeated:]
    )
    gaps = tuple(sorted(builder.gaps | (set(later.gaps) - {Gap.HISTORY})))
    return later.model_copy(
        update={"tools": tools, "entries": tuple(builder.entries), "gaps": gaps}
    )


def _counts(entry: Entry) -> bool:
    return isinstance(entry, Call | Output) or entry.role is not Role.SYSTEM


def _text_alone(entry: Entry) -> tuple[str, str]:
    return "" if isinstance(entry, Call) else entry.text, ""


def _gist(reply: list[Entry]) -> tuple[str, str]:
    """A reply's calls and their ids. Clients often drop the text beside a call."""
    if calls := [entry for entry in reply if isinstance(entry, Call) and not entry.hosted]:
        made = [(each.call.tool, each.call.arguments) for each in calls]
        return json.dumps(made, sort_keys=True), " ".join(each.id for each in calls)
    said = "".join(entry.text for entry in reply if not isinstance(entry, Call | Output))
    return "".join(said.rpartition("</think>")[2].split()), ""
