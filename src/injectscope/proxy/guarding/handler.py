"""The handler that screens a request's outputs and judges its reply's calls."""

from __future__ import annotations

import itertools
from collections.abc import AsyncGenerator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from anyio import to_thread
from starlette.datastructures import Headers

from injectscope.core.conversation import Conversation, Gap
from injectscope.core.errors import InjectscopeError, InputError
from injectscope.enforcement.decision_log import LONGEST_NAME, Effect
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.screening import HaltedError, ReturnedText
from injectscope.enforcement.turn import TurnJudge
from injectscope.gate.history import REFUSAL, WITHHELD
from injectscope.protocols.api import ModelApi
from injectscope.protocols.replies import Json, ReplyFilter, ServerEvent, json_bytes, json_object
from injectscope.protocols.responses import RESPONSES
from injectscope.protocols.responses.messages import (
    is_fetched_later,
    previous_id,
    refuse_first,
    thread_id,
)
from injectscope.protocols.responses.replies import ResponseFilter
from injectscope.protocols.routes import api_at, returns_no_calls
from injectscope.proxy.delegations import Delegations
from injectscope.proxy.guarding import relay
from injectscope.proxy.guarding.approvals import ApprovalService
from injectscope.proxy.guarding.reply_judge import ReplyJudge
from injectscope.proxy.held_histories import HeldHistories, HeldHistory
from injectscope.proxy.http import (
    OWN_HEADERS,
    Forward,
    HttpReply,
    Notify,
    ProxyError,
    Request,
    beside_others,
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
        api = api_at(request.method, request.route)
        if api is None and returns_no_calls(request.method, request.route):
            return await forward(request)
        try:
            if api is None:
                route = f"{request.method} {request.route}"
                raise InputError(
                    f"{route:.200} may return tool calls, and the guard does not know it. It knows "
                    "Chat Completions, Responses and Messages."
                )
            sent, replies, is_streamed = await self._prepare(api, request)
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

    async def _prepare(self, api: ModelApi, request: Request) -> tuple[Request, ReplyFilter, bool]:
        """The request to send on, the filter for its reply, and whether that is streamed."""
        body = await beside_others(request.most_bytes, request.json)
        vouched = self._vouched | _vouched_in(request.headers)
        held = self._held_history(body) if api is RESPONSES else None
        is_changed = await self._screen(api, body, _conversation_id(request))
        is_changed = not self._enforcer.watches and (api.tidy(body) or is_changed)
        if held and held.blocked:
            refuse_first(body, held.blocked, REFUSAL)
            is_changed = True
        earlier_size = held.size if held else 0
        read = partial(self._conversation, api, body, held)
        conversation = await beside_others(request.most_bytes + earlier_size, read)
        turn = TurnJudge(self._enforcer, _conversation_id(request))
        judge = ReplyJudge(api, turn, conversation, vouched, self._approvals, self._delegations)
        replies = api.reply_filter(judge, body)
        if isinstance(replies, ResponseFilter):
            replies.remember = partial(
                self._remember, conversation, len(request.body) + earlier_size
            )
        if is_changed:
            written = await beside_others(request.most_bytes, partial(json_bytes, body))
            request = replace(request, headers=relay.for_a_new_body(request.headers), body=written)
        return request, replies, bool(body.get("stream"))

    def _held_history(self, body: Json) -> HeldHistory | None:
        """A response never changes. A stored conversation may have grown through another copy."""
        if is_fetched_later(body):
            raise InputError("a background response is fetched later, without its conversation.")
        held = self._held.get(previous := previous_id(body))
        if thread_id(body) or (previous and not held):
            raise InputError(
                "the server holds its history, and this guard has not seen all of that. Send the "
                "whole conversation with each request."
            )
        return held

    async def _screen(self, api: ModelApi, body: Json, conversation_id: str) -> bool:
        """Whether any output was withheld."""
        if not (found := list(api.outputs(body)) if self._enforcer.has_detector else []):
            return False
        texts = [ReturnedText.of(o.call_id, o.tool, o.holder.get(o.key), o.is_new) for o in found]
        withheld = await to_thread.run_sync(self._enforcer.screen, texts, conversation_id)
        for output in itertools.compress(found, withheld):
            output.holder[output.key] = WITHHELD
        return any(withheld)

    def _conversation(self, api: ModelApi, body: Json, held: HeldHistory | None) -> Conversation:
        earlier = api.continued(held.conversation, list(held.reply)) if held else None
        conversation = api.conversation(body, earlier=earlier)
        if Gap.HISTORY in conversation.gaps:
            raise InputError(
                "it lacks earlier turns, which it only refers to, sums up or answers. Send the "
                "whole conversation with each request."
            )
        for fault in self._enforcer.new_misspellings(tool.name for tool in conversation.tools):
            self._notify(fault)
        return self._delegations.marked(conversation)

    def _remember(
        self, conversation: Conversation, size: int, id: str, items: list[Json], calls: list[Json]
    ) -> None:
        if id:
            size += len(str(items))
            self._held.keep(id, HeldHistory(conversation, size, tuple(calls), tuple(items)))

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
