"""`injectscope record`: passing everything on, and keeping a file for each conversation."""

from __future__ import annotations

import itertools
import json
import os
import secrets
import tempfile
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from anyio import CancelScope, to_thread

from injectscope.core.conversation import Call, Conversation, Entry, Gap, Labels, Output, Role
from injectscope.core.errors import InjectscopeError, InputError, StorageError, describe
from injectscope.core.loose_json import as_text
from injectscope.core.secrets import HIDDEN, environment_secrets
from injectscope.core.text import plural
from injectscope.protocols.api import ModelApi
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder
from injectscope.protocols.replies import Json, json_object
from injectscope.protocols.responses import RESPONSES
from injectscope.protocols.responses.messages import previous_id, thread_id
from injectscope.protocols.routes import api_at
from injectscope.proxy.delegations import Delegations
from injectscope.proxy.held_histories import HeldHistories, HeldHistory
from injectscope.proxy.http import (
    MAX_BODY_BYTES,
    TOO_LARGE,
    EventReader,
    Forward,
    HttpReply,
    Notify,
    Request,
    body_text,
    is_real_key,
)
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


_MOST_REASONS = 20
_NO_REPLY = "The reply did not arrive whole."


class Recorder:
    def __init__(self, folder: TraceFolder, notify: Notify) -> None:
        self.folder, self._notify = folder, notify
        self._keys = frozenset(filter(is_real_key, environment_secrets()))
        self._saving = threading.Lock()
        self._held, self._delegations = HeldHistories(), Delegations()
        self.requests = self.other_requests = self.failed = 0
        self.unsaved: Counter[str] = Counter()

    async def handle(self, request: Request, forward: Forward) -> HttpReply:
        if (api := api_at(request.method, request.route)) is None:
            self.other_requests += 1
            return await forward(request)
        self.requests += 1
        exchange = _PendingSave(self, api, request)
        try:
            reply = await forward(request)
        except BaseException:
            await exchange.fail(_NO_REPLY)
            raise
        if not reply.succeeded:
            await exchange.fail(f"The upstream answered with HTTP {reply.status}.")
            return reply
        return replace(reply, body=exchange.relay(reply))

    def save(self, api: ModelApi, request: Request, reply: Json | None, error: str = "") -> None:
        """A failed request is saved where it holds tools' outputs, until a retry replaces it."""
        body = request.json()
        with self._saving:
            held = self._held.get(previous_id(body) or thread_id(body))
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        for each in [None] if reply is None else api.alternatives(reply):
            conversation = api.conversation(body, each, held.conversation if held else None)
            conversation = conversation.model_copy(update={"labels": Labels(error=error)})
            with self._saving:
                conversation = self._delegations.marked(conversation)
                self._delegations.note(conversation)
                if reply is not None or conversation.outputs:
                    self.folder.save(conversation, request.keys | self._keys, is_retry=is_retry)
        if api is RESPONSES and reply and (id := thread_id(body) or as_text(reply.get("id"))):
            size = len(request.body) + len(str(reply)) + (held.size if held else 0)
            with self._saving:
                self._held.keep(id, HeldHistory(conversation, size))

    def note_unsaved(self, error: Exception) -> None:
        reason = str(error) if isinstance(error, InjectscopeError) else describe(error)
        if reason not in self.unsaved and len(self.unsaved) >= _MOST_REASONS:
            reason = "for other reasons."
        if reason not in self.unsaved:
            self._notify(f"A request or its reply was passed on but not saved: {reason}")
        self.unsaved[reason] += 1

    def summary(self) -> list[str]:
        """What was recorded, as sentences."""
        said = []
        if self.requests:
            said.append(
                f"Saved {plural(self.folder.files, 'conversation')} from "
                f"{plural(self.requests, 'request')} in {self.folder.path}."
            )
        elif self.other_requests:
            said.append(
                f"Nothing was recorded: {plural(self.other_requests, 'request')} came, and none "
                "was for Chat Completions, Responses or Messages."
            )
        if self.failed:
            said.append(f"{plural(self.failed, 'request')} got an error or no whole reply.")
        said += (f"Not saved, {plural(n, 'request')}: {why}" for why, n in self.unsaved.items())
        return said


class _PendingSave:
    """One request and its reply, saved before the agent can have the reply's end."""

    def __init__(self, recorder: Recorder, api: ModelApi, request: Request) -> None:
        self._recorder, self._api, self._request = recorder, api, request
        self._is_settled = False

    async def fail(self, error: str) -> None:
        if not self._is_settled:
            self._recorder.failed += 1
            await self._save(None, error)

    async def _save(self, reply: Json | None, error: str = "") -> None:
        self._is_settled = True
        try:
            with CancelScope(shield=True):  # Also when the agent has hung up.
                await to_thread.run_sync(
                    self._recorder.save, self._api, self._request, reply, error
                )
        except Exception as fault:  # Recording must never break the agent.
            self._give_up(fault)

    def _give_up(self, fault: Exception) -> None:
        self._is_settled = True
        self._recorder.note_unsaved(fault)

    def relay(self, reply: HttpReply) -> AsyncGenerator[bytes, None]:
        return self._relay_events(reply) if reply.is_event_stream else self._relay_body(reply)

    async def _relay_body(self, reply: HttpReply) -> AsyncGenerator[bytes, None]:
        held = bytearray()
        try:
            async for chunk in reply.chunks():
                held += chunk
                if len(held) > MAX_BODY_BYTES and not self._is_settled:
                    self._give_up(InputError(TOO_LARGE))
                if self._is_settled or held.isspace():  # Blanks keep a slow connection open.
                    yield bytes(held)
                    held.clear()
            if not self._is_settled:
                await self._read_body(bytes(held), reply)
            yield bytes(held)
        finally:
            await self.fail(_NO_REPLY)

    async def _read_body(self, body: bytes, reply: HttpReply) -> None:
        try:
            value = json_object(body_text(body, reply.headers))
        except InputError as fault:
            self._give_up(fault)
        else:
            if not value.get("error"):
                await self._save(value)

    async def _relay_events(self, reply: HttpReply) -> AsyncGenerator[bytes, None]:
        streamed, reader = self._api.streamed_reply(), None

        async def read(chunk: bytes | None) -> None:
            nonlocal reader
            try:
                reader = reader or EventReader(reply.headers)
                for event in reader.finish() if chunk is None else reader.feed(chunk):
                    if event.data and not streamed.ended:
                        streamed.add(event)
                if streamed.is_whole and (streamed.ended or chunk is None):
                    await self._save(streamed.body())
            except InputError as fault:
                if chunk is not None:  # At the end, it is the half of an event that was cut off.
                    self._give_up(fault)

        try:
            async for chunk in reply.chunks():
                if not self._is_settled:
                    await read(chunk)
                yield chunk
        finally:
            if not self._is_settled:
                await read(None)
            await self.fail(_NO_REPLY)
