"""The ASGI application: checks a request, lets a handler deal with it, and sends the reply."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from urllib.parse import parse_qsl, unquote

import anyio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.types import Receive, Scope, Send

from injectscope.core.errors import describe
from injectscope.enforcement.decision_log import REQUEST_KEYS
from injectscope.proxy.http import (
    MAX_BODY_BYTES,
    OWN_HEADERS,
    TOO_LARGE,
    Handler,
    HttpReply,
    Notify,
    ProxyError,
    RawHeaders,
    Request,
    UpstreamError,
    end_to_end,
    is_real_key,
    json_reply,
    without,
)
from injectscope.proxy.upstreams import Connections, Upstreams

HEALTH_PATHS = ("/health", "/healthz")
_LEAVES_BASE = re.compile(r"^(?!/)|^//|[\\#\x00-\x1f]|/\.\.?(?:[/;]|$)")
_REWRITTEN = (b"host", b"content-length", b"expect", b"accept-encoding")
_TAKES_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)
_HOLDS_KEY = re.compile(r"key|token|secret|passw|auth|sig|cookie", re.IGNORECASE)
_PRIVATE_NAME = re.compile(
    r"\[[0-9a-f:.]+\]|[0-9.]+|[\w-]*|[\w.-]+\.(localhost|local|internal|svc|home\.arpa)"
)
"""An address, or a name that nobody can register and then point at this machine."""


class ProxyApp:
    def __init__(
        self, upstreams: Upstreams, handler: Handler, notify: Notify, names: Iterable[str] = ()
    ) -> None:
        """`names` are the domain names under which agents may reach it."""
        self._names = set(map(_bare_name, names))
        self.upstreams, self._handler, self._notify = upstreams, handler, notify
        self.connections = Connections()
        self._via = f"1.1 injectscope-{secrets.token_hex(4)}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in HEALTH_PATHS and scope["method"] in ("GET", "HEAD"):
            await _send(json_reply(200, {"status": "ok"}), send)
            return
        try:
            request = await self._read(Incoming(scope, receive))
        except ClientDisconnect:
            return
        except ProxyError as error:
            await _send(self._refusal(error), send)
            return
        REQUEST_KEYS.set(request.keys)  # Each request has a task, and so a context, of its own.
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
        self._refuse_web_pages(headers)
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
        named = (*headers.items(), *parse_qsl(query))
        sent = [value.rpartition(" ")[2] for name, value in named if _HOLDS_KEY.search(name)]
        keys = frozenset(filter(is_real_key, (*sent, *self.upstreams.secrets)))
        return Request(incoming.method, path, query, headers, bytes(body), keys)

    def _refuse_web_pages(self, headers: Headers) -> None:
        """Any page that the user opens can send to this machine, and would get the upstream."""
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise ProxyError(403, "a request from a web page is refused.")
        for name in map(_bare_name, headers.getlist("host")):
            if name not in self._names and not _PRIVATE_NAME.fullmatch(name):
                raise ProxyError(
                    403,
                    f'the request is for "{name:.100}", as a web page\'s could be. If that is this '
                    "proxy's name, give it with --allow-host.",
                )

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
        # Clients try again after any 5xx, and would pay for a reply that is refused again.
        once = {} if isinstance(error, UpstreamError) else {"x-should-retry": "false"}
        return json_reply(error.status, error.as_json(), once)


def _bare_name(host: str) -> str:
    return re.sub(r"\.?(:[0-9]*)?$", "", host.strip().lower(), count=1)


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
