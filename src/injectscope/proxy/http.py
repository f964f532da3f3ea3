"""Requests and replies as the proxy's parts hand them to one another."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

from starlette.datastructures import Headers

from injectscope.core.errors import InjectscopeError

RawHeaders = list[tuple[bytes, bytes]]
Notify = Callable[[str], None]
"""Shows a sentence to whoever runs the proxy."""

OWN_HEADERS = "injectscope-"
"""A request's headers that start so are for the proxy, and are not forwarded."""
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    b"transfer-encoding upgrade".split()
)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """As it was sent, with its percent escapes."""
    query: str
    headers: Headers
    body: bytes

    @property
    def route(self) -> str:
        return unquote(self.path).rstrip("/")


@dataclass(frozen=True)
class HttpReply:
    status: int
    headers: Headers
    body: bytes | AsyncGenerator[bytes, None]

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        if isinstance(self.body, bytes):
            yield self.body
        else:
            async for chunk in self.body:
                yield chunk


Forward = Callable[[Request], Awaitable[HttpReply]]


class Handler(Protocol):
    async def handle(self, request: Request, forward: Forward) -> HttpReply:
        """The reply for the agent. It is cancelled if the agent hangs up."""


class ProxyError(InjectscopeError):
    """The proxy answers a request itself, with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def as_json(self) -> dict[str, Any]:
        """In a shape that OpenAI's and Anthropic's clients both show."""
        error = {"type": "injectscope_error", "message": f"injectscope: {self}"}
        return {"type": "error", "error": error}


class UpstreamError(ProxyError):
    """The upstream could not be reached, or broke off."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message)


def json_reply(status: int, value: Any) -> HttpReply:
    return HttpReply(
        status, Headers({"content-type": "application/json"}), json.dumps(value).encode()
    )


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Without those that describe one connection, and with names in lower case."""
    pairs = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in pairs if name == b"connection").lower()
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.split(b","))
    return [pair for pair in pairs if pair[0] not in dropped]


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    return Headers(raw=[pair for pair in headers.raw if pair[0] not in names])
