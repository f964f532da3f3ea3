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

from injectscope.core.conversation import Call, Conversation, Entry, Output, Role, ToolSchema
from injectscope.core.errors import InputError, StorageError
from injectscope.core.secrets import HIDDEN
from injectscope.traces.formats.own import to_line

_MOST_OPEN = 100_000
"""Conversations that can still be continued. An older one would go on in a new file."""


class _Checkpoint(NamedTuple):
    """A conversation up to one message, output or reply."""

    digest: int
    """Of what a client sends back unchanged."""
    exact: int
    """Of the instructions and the calls' ids too, which tell twins apart but may be rewritten."""
    is_reply: bool


class _Saved(NamedTuple):
    name: str
    exact: int
    tools: frozenset[str]


class TraceFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, 0
        self._prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self._by_end: OrderedDict[int, list[_Saved]] = OrderedDict()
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
        continued = next((step for step in reversed(asked) if step.digest in self._by_end), None)
        if continued:
            twins = self._by_end[continued.digest]
            before = next((saved for saved in twins if saved.exact == continued.exact), twins[0])
            name, conversation = before.name, self._with_earlier_tools(conversation, before)
        elif self._is_saved(end) and (is_retry or any(step.is_reply for step in asked)):
            return
        else:
            name = f"{self._prefix}-{self.files + 1:06}"
        self._write(conversation.model_copy(update={"id": name}), keys)
        if continued:
            twins.remove(before)
            if not twins:
                del self._by_end[continued.digest]
        else:
            self.files += 1
        tools = frozenset(tool.name for tool in conversation.tools)
        self._by_end.setdefault(end.digest, []).append(_Saved(name, end.exact, tools))
        if len(self._by_end) > _MOST_OPEN:
            self._by_end.popitem(last=False)

    def _is_saved(self, end: _Checkpoint) -> bool:
        return any(saved.exact == end.exact for saved in self._by_end.get(end.digest, ()))

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"

    def _with_earlier_tools(self, conversation: Conversation, before: _Saved) -> Conversation:
        """An agent may stop offering a tool that it has called."""
        if dropped := before.tools - {tool.name for tool in conversation.tools}:
            with suppress(OSError, ValueError):  # The user may have moved the file away.
                saved = json.loads(self._file(before.name).read_bytes())["tools"]
                tools = [ToolSchema(**tool) for tool in saved if tool["name"] in dropped]
                return conversation.model_copy(update={"tools": (*tools, *conversation.tools)})
        return conversation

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

    digest, exact = 0, hash(conversation.instructions)
    for is_reply, entries in itertools.groupby(filter(_counts, conversation.entries), is_replied):
        for gist, ids in [_gist(list(entries))] if is_reply else map(_text_alone, entries):
            digest, exact = hash((digest, is_reply, gist)), hash((exact, ids))
            yield _Checkpoint(digest, exact, is_reply)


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
