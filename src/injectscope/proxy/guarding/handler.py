"""The handler that screens a request's outputs and judges its reply's calls."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from anyio import to_thread

from injectscope.core.errors import InjectscopeError, InputError
from injectscope.enforcement.decision_log import Effect
from injectscope.enforcement.delegations import Delegations
from injectscope.enforcement.enforcer import Enforcer
from injectscope.enforcement.screening import HaltedError
from injectscope.protocols.replies import ServerEvent, json_bytes
from injectscope.protocols.routes import api_at, returns_no_calls
from injectscope.protocols.texts import restore_asides
from injectscope.proxy.guarding import relay
from injectscope.proxy.guarding.approvals import Approver
from injectscope.proxy.guarding.exchange import Exchange, OwedOutputs, Services
from injectscope.proxy.http import Forward, HttpReply, Notify, ProxyError, Request


class GuardHandler:
    def __init__(
        self,
        enforcer: Enforcer,
        notify: Notify,
        approver: Approver | None = None,
        vouched: Mapping[str, Any] | None = None,
    ) -> None:
        self._enforcer, self._notify, self._approver = enforcer, notify, approver
        enforcer.memory.notify = notify
        delegations, owed = Delegations(enforcer.memory), OwedOutputs(enforcer.memory)
        self._services = Services(enforcer, notify, approver, vouched or {}, delegations, owed)
        self.requests = 0

    async def handle(self, request: Request, forward: Forward) -> HttpReply:
        self.requests += 1
        route = request.method, request.route
        if api_at(*route) is None and returns_no_calls(*route):
            return await forward(await to_thread.run_sync(_as_the_model_gets_it, request))
        exchange = Exchange(self._services, request)
        try:
            changed = await to_thread.run_sync(exchange.read_request)
        except HaltedError as error:
            raise ProxyError(422, str(error)) from None
        except Exception as error:
            refusal = self._cannot_judge("request", exchange, error)
            if self._enforcer.watches:
                return await forward(request)
            raise refusal from None
        if changed is not None:
            request = _with_body(request, changed)
        reply = await forward(request)
        if reply.status >= 400:
            return reply
        is_json = "json" in reply.headers.get("content-type", "")
        is_streamed = reply.is_event_stream or (exchange.is_streamed and not is_json)
        if self._enforcer.watches:
            watched = relay.watched_stream if is_streamed else relay.watched_body
            note = partial(self._cannot_judge, "reply", exchange)
            return replace(reply, body=watched(reply, exchange, note))
        if is_streamed and reply.succeeded:
            events = self._guarded_events(reply, exchange)
            return HttpReply(reply.status, relay.for_a_new_body(reply.headers), events)
        try:
            return await relay.filtered_body(reply, exchange)
        except InputError as error:
            raise self._cannot_judge("reply", exchange, error) from None

    async def _guarded_events(
        self, reply: HttpReply, exchange: Exchange
    ) -> AsyncGenerator[bytes, None]:
        stream, ready = relay.FilteredStream(reply.headers, exchange), bytearray()
        try:
            async for chunk in relay.with_end(reply):
                async for event in stream.feed(chunk):
                    ready += bytes(event)
                    if self._approver:  # The next event may wait for a person.
                        yield _taken(ready)
                yield _taken(ready)
        except InjectscopeError as error:
            if not isinstance(error, ProxyError):
                error = self._cannot_judge("reply", exchange, error)
            self._notify(str(error))
            failure = error.as_json()
            yield _taken(ready) + bytes(
                ServerEvent.of(failure | {"message": failure["error"]["message"]})
            )

    def _cannot_judge(self, what: str, exchange: Exchange, error: Exception) -> ProxyError:
        cause = error if isinstance(error, InjectscopeError) else type(error).__name__
        problem = f"the {what} cannot be judged: {cause}"
        effect = Effect.WATCHED if self._enforcer.watches else Effect.BLOCKED
        self._enforcer.note(what, effect, {"conversation": exchange.name, "problem": problem})
        return ProxyError(422 if what == "request" else 502, problem)


def _with_body(request: Request, body: bytes) -> Request:
    return replace(request, headers=relay.for_a_new_body(request.headers), body=body)


def _as_the_model_gets_it(request: Request) -> Request:
    """A count of tokens may check the signatures of a history too."""
    with suppress(InputError):
        if request.route.endswith("_tokens") and restore_asides(body := request.json()):
            return _with_body(request, json_bytes(body))
    return request


def _taken(buffer: bytearray) -> bytes:
    taken = bytes(buffer)
    buffer.clear()
    return taken
