"""Requests and replies as the proxy's parts hand them on, and reading their bodies."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote

import httpx
from anyio import to_thread
from starlette.datastructures import Headers

from injectscope.core.digests import json_digest
from injectscope.core.errors import InjectscopeError, InputError
from injectscope.core.limits import MAX_REPLY_BYTES, MIB
from injectscope.endpoints.client import expanded
from injectscope.protocols.replies import Json, ServerEvent, json_object

MAX_BODY_BYTES = MAX_REPLY_BYTES
"""Of a request or a reply, after decompression."""
TOO_LARGE = f"it is larger than the limit of {MAX_BODY_BYTES // MIB} MiB."
_PLAIN, _ZLIB = ("", "identity"), ("gzip", "x-gzip", "deflate")
_CREDENTIAL = re.compile(r"authorization|key|.*(api|subscription|virtual)[-_]?key")
"""Not cookies, signatures or idempotency keys, which change within a conversation."""
_LINE_END = re.compile(rb"\r\n|\r|\n")

RawHeaders = list[tuple[bytes, bytes]]
Notify = Callable[[str], None]
"""Shows a sentence to whoever runs the proxy."""

OWN_HEADERS = "injectscope-"
"""A request's headers that start so are for the proxy, and are not forwarded."""
Result = TypeVar("Result")
_LARGEST_QUICK = MIB // 4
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
    keys: frozenset[str] = field(default=frozenset(), repr=False)
    """The credentials that go upstream with it, which are kept out of whatever is written."""

    def json(self) -> Json:
        return json_object(body_text(self.body, self.headers))

    @property
    def scope(self) -> str:
        """The digest of its credentials. Conversations of two scopes never meet."""
        named = (*self.headers.items(), *parse_qsl(self.query))
        keys = {value.rpartition(" ")[2] for name, value in named if _CREDENTIAL.fullmatch(name)}
        return json_digest(sorted(keys))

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


def json_reply(status: int, value: Any, headers: Mapping[str, str] = {}) -> HttpReply:
    return HttpReply(
        status, Headers({"content-type": "application/json", **headers}), json.dumps(value).encode()
    )


async def beside_others(size: int, work: Callable[[], Result]) -> Result:
    """Work on that many bytes: on a thread where it would keep other requests waiting."""
    return work() if size < _LARGEST_QUICK else await to_thread.run_sync(work)


def is_real_key(key: str) -> bool:
    """A plain word or number is a placeholder, and hiding it would change ordinary text."""
    return not re.fullmatch(r".{0,7}|[A-Za-z]{,19}|[0-9]{,19}", key)


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Without those that describe one connection, and with names in lower case."""
    pairs = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in pairs if name == b"connection").lower()
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.split(b","))
    return [pair for pair in pairs if pair[0] not in dropped]


def without(headers: Headers, names: Collection[bytes]) -> Headers:
    return Headers(raw=[pair for pair in headers.raw if pair[0] not in names])


def _encoding(headers: Headers, *known: str) -> str:
    encoding = ",".join(headers.getlist("content-encoding")).strip().lower()
    if encoding not in (*_PLAIN, *_ZLIB, *known):
        raise InputError(f'it is compressed with "{encoding:.40}", which is not supported.')
    return encoding


def body_text(body: bytes, headers: Headers) -> str:
    try:
        plain = expanded(body, _encoding(headers, "zstd"), MAX_BODY_BYTES + 1)
    except httpx.DecodingError:
        raise InputError("its compression is broken.") from None
    if len(plain) > MAX_BODY_BYTES:
        raise InputError(TOO_LARGE)
    return plain.decode("utf-8-sig", "replace")


class EventReader:
    """Turns the chunks of a reply, cut anywhere and perhaps compressed, into events."""

    def __init__(self, headers: Headers) -> None:
        is_plain = _encoding(headers) in _PLAIN
        self._inflater = None if is_plain else zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._room = MAX_BODY_BYTES
        self._line = bytearray()
        self._after_return = False
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        if self._inflater:
            try:
                chunk = self._inflater.decompress(chunk, self._room + 1)
            except zlib.error:
                raise InputError("its compression is broken.") from None
        self._room -= len(chunk)
        if self._room < 0:
            raise InputError(TOO_LARGE)
        if chunk:
            rest = chunk.removeprefix(b"\n") if self._after_return else chunk
            self._after_return = chunk.endswith(b"\r")
            yield from self._lines(rest)

    def finish(self) -> Iterator[ServerEvent]:
        """A last event that lacks its blank line."""
        return self._lines(b"\n\n")

    def _lines(self, chunk: bytes) -> Iterator[ServerEvent]:
        *ended, started = _LINE_END.split(chunk)
        for end in ended:
            line = (self._line + end).decode(errors="replace").removeprefix("\ufeff")
            self._line.clear()
            field, _, value = line.partition(":")
            if not line:
                if data := "\n".join(self._data):
                    yield ServerEvent(self._name, data)
                self._name, self._data = "", []
            elif field == "data":
                self._data.append(value.removeprefix(" "))
            elif field == "event":
                self._name = value.removeprefix(" ")
            elif not field:
                yield ServerEvent("", "")
        self._line += started
