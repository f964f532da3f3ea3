"""`injectscope record`: passing everything on, and keeping a file for each conversation."""

from __future__ import annotations

import itertools
import json
import os
import re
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

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Labels,
    Output,
    Role,
    Utterance,
)
from injectscope.core.errors import InjectscopeError, InputError, StorageError, describe
from injectscope.core.secrets import HIDDEN, environment_secrets
from injectscope.core.text import plural
from injectscope.enforcement.delegations import Delegations, new_prompts
from injectscope.enforcement.open_replies import mark_of
from injectscope.gate.memory import Memory, open_memory
from injectscope.protocols.api import ModelApi
from injectscope.protocols.builder import UNKNOWN_TOOL, ConversationBuilder
from injectscope.protocols.replies import Json, json_object
from injectscope.protocols.routes import api_at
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
_MOST_RESUMED = 2000
"""Of those that an earlier run saved."""
_OWN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}-\d+")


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
    untyped: frozenset[int]
    """The hashes of the messages that no person typed."""


class TraceFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, 0
        self._prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self._open: OrderedDict[str, _Saved] = OrderedDict()
        self._written: set[str] = set()
        self._by_end: dict[int, list[_Saved]] = {}
        self._by_tail: dict[int, list[_Saved]] = {}
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            cause = "it is a file" if path.is_file() else error.strerror
            raise InputError(f"cannot be used as a folder for traces: {cause}.", path) from None
        self._resume()

    def _resume(self) -> None:
        """An agent may outlive the proxy, and go on with what an earlier run saved."""
        files = [file for file in self.path.glob("*.jsonl") if _OWN_NAME.fullmatch(file.stem)]
        for file in sorted(files)[-_MOST_RESUMED:]:
            if (saved := self.read(file.stem)) and (steps := list(_steps(saved))):
                self._keep_open(file.stem, saved, steps[-1], is_joined=False)

    def save(
        self, conversation: Conversation, keys: Collection[str], *, is_retry: bool
    ) -> Conversation | None:
        """In place of the conversation that it continues, or else in a new file."""
        steps = list(_steps(conversation))
        if not steps:
            return None
        end, asked = steps[-1], steps[:-1] if steps[-1].is_reply else steps
        before, whole = self._continued(conversation, asked) or (None, conversation)
        if not before and (is_retry or any(s.is_reply for s in asked)):
            twins = (s for s in self._by_end.get(end.digest, ()) if s.end.exact == end.exact)
            if twin := next(twins, None):
                return self.read(twin.name)
        is_joined = whole.entries is not conversation.entries
        name = before.name if before else f"{self._prefix}-{self.files + 1:06}"
        whole = _by_agents(whole, before.untyped if before else ()).model_copy(update={"id": name})
        self._write(whole, keys)
        if before:
            self._forget(before)
        self.files += name not in self._written
        self._written.add(name)
        self._keep_open(name, whole, end, is_joined=is_joined)
        return whole

    def _keep_open(self, name: str, whole: Conversation, end: _Checkpoint, is_joined: bool) -> None:
        tools = frozenset(tool.name for tool in whole.tools)
        said = (e for e in whole.entries if isinstance(e, Utterance) and e.role is Role.AGENT)
        untyped = frozenset(hash(entry.text) for entry in said)
        self._open[name] = saved = _Saved(name, end, tools, is_joined, untyped)
        self._by_end.setdefault(end.digest, []).insert(0, saved)
        self._by_tail.setdefault(end.tail, []).append(saved)
        if len(self._open) > _MOST_OPEN:
            self._written.discard((oldest := next(iter(self._open.values()))).name)
            self._forget(oldest)

    def _continued(
        self, conversation: Conversation, asked: list[_Checkpoint]
    ) -> tuple[_Saved, Conversation] | None:
        """The saved conversation that this one goes on from, and all that its file is to hold."""
        for step in reversed(asked):
            if twins := self._by_end.get(step.digest):
                before = next((saved for saved in twins if saved.end.exact == step.exact), twins[0])
                has_every_tool = before.tools <= {tool.name for tool in conversation.tools}
                if (has_every_tool and not before.is_joined) or not (
                    saved := self.read(before.name)
                ):
                    return before, conversation
                return before, _joined(
                    saved, conversation, step.length if before.is_joined else None
                )
            alike = self._by_tail.get(step.tail, []) if step.tail else []
            if len(alike) == 1 and (saved := self.read(alike[0].name)):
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

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.jsonl"

    def read(self, name: str) -> Conversation | None:
        try:
            fields = json.loads(self._file(name).read_bytes())
            return Conversation(**{key: value for key, value in fields.items() if key != MARK})
        except (OSError, ValueError, AttributeError):  # The user may have moved the file away.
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


def _by_agents(conversation: Conversation, hashes: Collection[int]) -> Conversation:
    """With the user's messages that have these hashes in the role of an agent."""
    entries = tuple(
        entry.model_copy(update={"role": Role.AGENT})
        if isinstance(entry, Utterance) and entry.role is Role.USER and hash(entry.text) in hashes
        else entry
        for entry in conversation.entries
    )
    return conversation.model_copy(update={"entries": entries})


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
    def __init__(self, folder: TraceFolder, notify: Notify, memory: Memory | None = None) -> None:
        """The memory holds digests only: of replies' ids, and of the phrases in calls."""
        self.folder, self._notify = folder, notify
        self._keys = frozenset(filter(is_real_key, environment_secrets()))
        self._saving = threading.Lock()
        self._memory = memory or open_memory()
        self._delegations = Delegations(self._memory)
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
        body, scope = request.json(), f"{self.folder.path.absolute()} {request.scope}"
        is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
        earlier = self._held(scope, api.references(body).previous)
        asked = api.conversation(body, earlier=earlier)
        prompts = [prompt.text for prompt in new_prompts(asked.entries)]
        untyped = {hash(text) for text in prompts if self._is_delegated(scope, text)}
        for each in [None] if reply is None else api.alternatives(reply):
            conversation = _by_agents(api.conversation(body, each, earlier), untyped)
            conversation = conversation.model_copy(update={"labels": Labels(error=error)})
            if reply is not None or conversation.outputs:
                with self._saving:
                    keys = request.keys | self._keys
                    saved = self.folder.save(conversation, keys, is_retry=is_retry)
                if saved and each:
                    made = len(conversation.calls) - len(asked.calls)
                    self._remember(scope, saved, made, api.names(body, each).previous)

    def _held(self, scope: str, id: str) -> Conversation | None:
        """The history that the server holds under this id, as far as it was saved."""
        with suppress(StorageError):
            for places in self._memory.find([mark_of(scope, "saved", id)] * bool(id)).values():
                name, _, length = places[0].partition(" ")
                if saved := self.folder.read(name):
                    return saved.model_copy(update={"entries": saved.entries[: int(length)]})
        return None

    def _is_delegated(self, scope: str, prompt: str) -> bool:
        for phrase in self._delegations.phrases_in(scope, prompt):
            parent = self.folder.read(phrase.conversation)
            if parent and phrase.call_id not in {output.id for output in parent.outputs}:
                return True
        return False

    def _remember(self, scope: str, saved: Conversation, new_calls: int, id: str) -> None:
        typed = [e.text for e in saved.entries if isinstance(e, Utterance) and e.role is Role.USER]
        for call in saved.calls[len(saved.calls) - new_calls :]:
            self._delegations.note_call(scope, saved.id, call, typed)
        if id:
            with suppress(StorageError):
                self._memory.mark(f"{saved.id} {len(saved.entries)}", [mark_of(scope, "saved", id)])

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
