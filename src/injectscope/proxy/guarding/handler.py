"""The handler that screens a request's outputs and judges its reply's calls."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from anyio import to_thread
from starlette.datastructures import Headers

from injectscope.core.conversation import Conversation, Gap
from injectscope.core.errors import InjectscopeError, InputError
from injectscope.core.loose_json import as_text
from injectscope.enforcement.decision_log import LONGEST_NAME, Effect
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.screening import HaltedError
from injectscope.enforcement.turn import TurnJudge
from injectscope.gate.history import WITHHELD
from injectscope.proxy.bodies import (
    ServerEvent,
    body_text,
    json_bytes,
    json_object,
)
from injectscope.proxy.delegations import Delegations
from injectscope.proxy.guarding import relay
from injectscope.proxy.guarding.anthropic_messages import MessageFilter
from injectscope.proxy.guarding.approvals import ApprovalService
from injectscope.proxy.guarding.chat_completions import CompletionFilter
from injectscope.proxy.guarding.reply_filter import ReplyFilter
from injectscope.proxy.guarding.reply_judge import ReplyJudge
from injectscope.proxy.guarding.responses import ResponseFilter
from injectscope.proxy.held_histories import HeldHistories, HeldHistory
from injectscope.proxy.http import (
    OWN_HEADERS,
    Forward,
    HttpReply,
    Notify,
    ProxyError,
    Request,
)
from injectscope.proxy.protocols.base import Json
from injectscope.proxy.protocols.routes import (
    CHAT_COMPLETIONS,
    MESSAGES,
    RESPONSES,
    WireProtocol,
    protocol_of,
    route_of,
)
from injectscope.traces.parse import to_conversation

_FILTERS: dict[WireProtocol, type[ReplyFilter]] = {
    CHAT_COMPLETIONS: CompletionFilter,
    RESPONSES: ResponseFilter,
    MESSAGES: MessageFilter,
}
_RETURNS_NO_CALLS = re.compile(
    r"GET (/(?!files/)[\w-]+)*?/models(/[\w.:@/-]+)?"
    r"|POST (/[\w.-]+)*/(embeddings|moderations|rerank|files|messages/count_tokens"
    r"|responses/input_tokens|audio/(speech|transcriptions|translations)"
    r"|images/(generations|edits|variations))"
    r"|(HEAD|OPTIONS|DELETE) .*"
)


class GuardHandler:
    def __init__(
        self,
        enforcer: Enforcer,
        notify: Notify,
        approvals: ApprovalService | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> None:
        self._enforcer, self._notify = enforcer, notify
        self._approvals, self._vouched = approvals, dict(vouched or {})
        self._held, self._delegations = HeldHistories(), Delegations()
        self.requests = 0

    async def handle(self, request: Request, forward: Forward) -> HttpReply:
        self.requests += 1
        protocol, route = protocol_of(request), f"{request.method} {route_of(request)}"
        if protocol is None and _RETURNS_NO_CALLS.fullmatch(route):
            return await forward(request)
        try:
            if protocol is None:
                raise InputError(
                    f"{route:.200} may return tool calls, and the guard does not know it. It knows "
                    "Chat Completions, Responses and Messages."
                )
            sent, replies, is_streamed = await self._prepare(protocol, request)
        except HaltedError as error:
            raise ProxyError(422, str(error)) from None
        except Exception as error:
            refusal = self._cannot_judge("request", request, error)
            if self._enforcer.watches:
                return await forward(request)
            raise refusal from None
        reply = await forward(sent)
        if reply.status >= 400:
            return reply
        is_json = "json" in reply.headers.get("content-type", "")
        is_streamed = reply.is_event_stream or (is_streamed and not is_json)
        if self._enforcer.watches:
            watched = relay.watched_stream if is_streamed else relay.watched_body
            note = partial(self._cannot_judge, "reply", request)
            return replace(reply, body=watched(reply, replies, note))
        if is_streamed and reply.succeeded:
            events = self._guarded_events(request, reply, replies)
            return HttpReply(reply.status, relay.for_a_new_body(reply.headers), events)
        try:
            return await relay.filtered_body(reply, replies)
        except InputError as error:
            raise self._cannot_judge("reply", request, error) from None

    async def _prepare(
        self, protocol: WireProtocol, request: Request
    ) -> tuple[Request, ReplyFilter, bool]:
        """The request to send on, the filter for its reply, and whether that is streamed."""
        kind, body = _FILTERS[protocol], json_object(body_text(request.body, request.headers))
        vouched = self._vouched | _vouched_in(request.headers)
        held = self._held_history(body) if protocol is RESPONSES else None
        is_changed = await self._screen(kind, body, _conversation_id(request))
        is_changed = not self._enforcer.watches and (kind.tidy_notices(body) or is_changed)
        if held and held.owed:
            given = body.get("input") or []
            items = given if isinstance(given, list) else [{"role": "user", "content": given}]
            body["input"], is_changed = [*held.owed, *items], True
        conversation = self._conversation(protocol, body, held)
        turn = TurnJudge(self._enforcer, _conversation_id(request))
        judge = ReplyJudge(turn, conversation, vouched, self._approvals, self._delegations)
        replies = kind(judge, body)
        if isinstance(replies, ResponseFilter) and body.get("store") is not False:
            size = len(request.body) + (held.size if held else 0)
            replies.remember = lambda *response: self._remember(conversation, size, *response)
        if is_changed:
            headers = relay.for_a_new_body(request.headers)
            request = replace(request, headers=headers, body=json_bytes(body))
        return request, replies, bool(body.get("stream"))

    def _held_history(self, body: Json) -> HeldHistory | None:
        """A response never changes. A stored conversation may have grown through another copy."""
        if body.get("background") and not body.get("stream"):
            raise InputError("a background response is fetched later, without its conversation.")
        held = self._held.get(previous := as_text(body.get("previous_response_id")))
        if body.get("conversation") or (previous and not held):
            raise InputError(
                "the server holds its history, and this guard has not seen all of that. Send the "
                "whole conversation with each request."
            )
        return held

    async def _screen(self, kind: type[ReplyFilter], body: Json, conversation_id: str) -> bool:
        """Whether any output was withheld."""
        if not (found := kind.outputs(body) if self._enforcer.has_detector else []):
            return False
        texts = [text for _, text in found]
        withheld = await to_thread.run_sync(self._enforcer.screen, texts, conversation_id)
        for (holder, _), is_withheld in zip(found, withheld, strict=True):
            if is_withheld:
                holder[kind.output_key] = WITHHELD
        return any(withheld)

    def _conversation(
        self, protocol: WireProtocol, body: Json, held: HeldHistory | None
    ) -> Conversation:
        keys = (*_FILTERS[protocol].history_keys, "tools")  # No other key may vouch for a value.
        earlier = held and to_conversation(
            list(held.reply), format=protocol.format, earlier=held.conversation, partial=True
        )
        conversation = to_conversation(
            {key: body[key] for key in keys if key in body},
            format=protocol.format,
            earlier=earlier or None,
            partial=True,
        )
        if Gap.HISTORY in conversation.gaps:
            raise InputError(
                "it lacks earlier turns, which it only refers to, sums up or answers. Send the "
                "whole conversation with each request."
            )
        for fault in self._enforcer.new_misspellings(tool.name for tool in conversation.tools):
            self._notify(fault)
        return self._delegations.marked(conversation)

    def _remember(
        self, conversation: Conversation, size: int, id: str, items: list[Json], owed: list[Json]
    ) -> None:
        if id:
            size += len(str(items))
            self._held.keep(id, HeldHistory(conversation, size, tuple(owed), tuple(items)))

    async def _guarded_events(
        self, request: Request, reply: HttpReply, replies: ReplyFilter
    ) -> AsyncGenerator[bytes, None]:
        stream, ready = relay.FilteredStream(reply.headers, replies), bytearray()
        try:
            async for chunk in relay.with_end(reply):
                async for event in stream.feed(chunk):
                    ready += bytes(event)
                    if self._approvals:  # The next event may wait for a person.
                        yield _taken(ready)
                yield _taken(ready)
        except InjectscopeError as error:
            if not isinstance(error, ProxyError):
                error = self._cannot_judge("reply", request, error)
            self._notify(str(error))
            failure = error.as_json()
            yield _taken(ready) + bytes(
                ServerEvent.of(failure | {"message": failure["error"]["message"]})
            )

    def _cannot_judge(self, what: str, request: Request, error: Exception) -> ProxyError:
        cause = error if isinstance(error, InjectscopeError) else type(error).__name__
        problem = f"the {what} cannot be judged: {cause}"
        effect = Effect.WATCHED if self._enforcer.watches else Effect.BLOCKED
        facts = {"conversation": _conversation_id(request), "problem": problem}
        self._enforcer.log.add(what, effect, facts)
        return ProxyError(422 if what == "request" else 502, problem)


def _taken(buffer: bytearray) -> bytes:
    taken = bytes(buffer)
    buffer.clear()
    return taken


def _conversation_id(request: Request) -> str:
    return request.headers.get(f"{OWN_HEADERS}conversation", "")[:LONGEST_NAME]


def _vouched_in(headers: Headers) -> Json:
    name = f"{OWN_HEADERS}vouched"
    try:
        return json_object(headers.get(name, "{}").encode("latin-1").decode())
    except (InputError, UnicodeDecodeError):
        raise InputError(f'its {name} header is no JSON object, such as {{"a": "b"}}.') from None
