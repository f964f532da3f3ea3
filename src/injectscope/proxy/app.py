"""The ASGI application: checks a request, lets a handler deal with it, and sends the reply."""

from __future__ import annotations

import re
import secrets
from contextlib import AsyncExitStack, aclosing, suppress
from urllib.parse import unquote

import anyio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.types import Receive, Scope, Send

from injectscope.core.errors import describe
from injectscope.proxy.bodies import MAX_BODY_BYTES, TOO_LARGE
from injectscope.proxy.connections import Connections
from injectscope.proxy.http import (
    OWN_HEADERS,
    Handler,
    HttpReply,
    Notify,
    ProxyError,
    RawHeaders,
    Request,
    end_to_end,
    json_reply,
    without,
)
from injectscope.proxy.upstreams import Upstreams

HEALTH_PATHS = ("/health", "/healthz")
_LEAVES_BASE = re.compile(r"^(?!/)|^//|[\\#\x00-\x1f]|/\.\.?(?:[/;]|$)")
_REWRITTEN = (b"host", b"content-length", b"expect", b"accept-encoding")
_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)


class ProxyApp:
    def __init__(self, upstreams: Upstreams, handler: Handler, notify: Notify) -> None:
        self.upstreams, self._handler, self._notify = upstreams, handler, notify
        self.connections = Connections()
        self._via = f"1.1 injectscope-{secrets.token_hex(4)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = await self._read(Incoming(scope, receive))
        except ClientDisconnect:
            return
        except ProxyError as error:
            await _send(self._refusal(error), send)
            return
        if request.path in HEALTH_PATHS and request.method in ("GET", "HEAD"):
            await _send(json_reply(200, {"status": "ok"}), send)
            return
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
            try:
                await self._answer(request, send)
            except Exception as error:  # The reply has begun. Left unfinished, it is seen to fail.
                self._notify(str(error) if isinstance(error, ProxyError) else describe(error))
            tasks.cancel_scope.cancel()

    async def _read(self, incoming: Incoming) -> Request:
        headers, path = incoming.headers, incoming.scope["raw_path"].decode("latin-1")
        if incoming.method in ("CONNECT", "TRACE") or _LEAVES_BASE.search(unquote(path)):
            raise ProxyError(400, "only plain paths below the upstream's base URL are forwarded.")
        if "websocket" in headers.get("upgrade", "").lower():
            raise ProxyError(426, "WebSockets are not supported. Let the client use HTTP.")
        if self._via in ",".join(headers.getlist("via")):
            raise ProxyError(508, "the upstream leads back to this proxy. Name the model's server.")
        too_large = ProxyError(413, f"the request is refused: {TOO_LARGE}")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        body = bytearray()
        async for chunk in incoming.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        query = incoming.scope["query_string"].decode("latin-1")
        return Request(incoming.method, path, query, headers, bytes(body))

    async def _answer(self, request: Request, send: Send) -> None:
        async with AsyncExitStack() as held:

            async def forward(request: Request) -> HttpReply:
                address, target = self.upstreams.route(request)
                headers = self._forwarded(request.headers)
                return await held.enter_async_context(
                    self.connections.send(address, request.method, target, headers, request.body)
                )

            try:
                reply = await self._handler.handle(request, forward)
            except ProxyError as error:
                reply = self._refusal(error)
            except Exception as error:
                reply = self._refusal(ProxyError(500, f"the proxy failed: {describe(error)}"))
            await _send(reply, send)

    def _forwarded(self, headers: Headers) -> RawHeaders:
        own = OWN_HEADERS.encode()
        kept = [
            (name, value)
            for name, value in end_to_end(headers.raw)
            if name not in _REWRITTEN and not name.startswith(own)
        ]
        # Only what both the agent and the proxy can expand.
        encoding = (
            b"gzip" if _TAKES_GZIP.search(headers.get("accept-encoding", "")) else b"identity"
        )
        return [*kept, (b"accept-encoding", encoding), (b"via", self._via.encode())]

    def _refusal(self, error: ProxyError) -> HttpReply:
        self._notify(str(error))
        return json_reply(error.status, error.as_json())


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    with suppress(OSError):
        while (await receive())["type"] != "http.disconnect":
            pass
    scope.cancel()


async def _send(reply: HttpReply, send: Send) -> None:
    start = {"type": "http.response.start", "status": reply.status, "headers": reply.headers.raw}
    if isinstance(reply.body, bytes):
        length = (b"content-length", b"%d" % len(reply.body))
        await send(start | {"headers": [*without(reply.headers, length[:1]).raw, length]})
        await send({"type": "http.response.body", "body": reply.body})
        return
    await send(start)
    async with aclosing(reply.body) as chunks:
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})
