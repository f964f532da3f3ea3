"""The handler that passes everything on unchanged, and saves the conversations."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import replace

from anyio import CancelScope, to_thread

from injectscope.core.conversation import Labels
from injectscope.core.errors import InjectscopeError, InputError, describe
from injectscope.core.loose_json import as_text
from injectscope.core.secrets import environment_secrets
from injectscope.core.text import plural
from injectscope.protocols.api import ModelApi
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
from injectscope.proxy.recording.folder import TraceFolder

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
