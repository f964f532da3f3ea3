"""Passing a reply's bytes through its filter: in earnest, or only to log what it would do."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import replace
from functools import partial

from starlette.datastructures import Headers

from injectscope.core.errors import InputError
from injectscope.gate.python_values import repeats_a_key
from injectscope.protocols.replies import (
    Json,
    ServerEvent,
    json_bytes,
    json_object,
)
from injectscope.proxy.guarding.exchange import Exchange
from injectscope.proxy.http import (
    MAX_BODY_BYTES,
    TOO_LARGE,
    EventReader,
    HttpReply,
    beside_others,
    body_text,
    without,
)

_QUIET_SECONDS = 1
"""While a call is held, a comment this often keeps the agent's connection open."""


def for_a_new_body(headers: Headers) -> Headers:
    return without(headers, (b"content-encoding", b"content-length", b"content-md5", b"etag"))


async def _gathered(chunks: AsyncIterator[bytes]) -> bytes:
    """All of them, or the first that pass the limit."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            break
    return bytes(body)


def _parsed(body: bytes, headers: Headers) -> tuple[Json, bool]:
    """The reply, and whether another parser could read it otherwise."""
    if len(body) > MAX_BODY_BYTES:
        raise InputError(TOO_LARGE)
    return json_object(text := body_text(body, headers)), repeats_a_key(text)


async def filtered_body(reply: HttpReply, exchange: Exchange) -> HttpReply:
    if not reply.succeeded:
        raise InputError("it is a redirect, which would lead the agent around the guard.")
    body = await _gathered(reply.chunks())
    value, is_ambiguous = await beside_others(len(body), partial(_parsed, body, reply.headers))
    is_only_an_error = value.get("error") and not value.keys() & {"choices", "output", "content"}
    if not is_only_an_error:
        await exchange.filter_body(value)
    if exchange.replies.is_changed or is_ambiguous:
        return HttpReply(reply.status, for_a_new_body(reply.headers), json_bytes(value))
    return replace(reply, body=body)


class FilteredStream:
    def __init__(self, headers: Headers, exchange: Exchange) -> None:
        self._headers, self._exchange, self._replies = headers, exchange, exchange.replies
        self._reader: EventReader | None = None
        self._last_sent = time.monotonic()

    async def feed(self, chunk: bytes | None) -> AsyncIterator[ServerEvent]:
        """None is the stream's end. Whatever follows its last event is dropped."""
        reader = self._reader = self._reader or EventReader(self._headers)
        for event in reader.finish() if chunk is None else reader.feed(chunk):
            if self._replies.ended:
                return
            if event.data:
                async for judged in self._replies.feed(event):
                    for given in await self._exchange.with_safe_text(judged):
                        self._last_sent = time.monotonic()
                        await self._exchange.deliver(given)
                        yield given
            if not event.data or time.monotonic() - self._last_sent > _QUIET_SECONDS:
                self._last_sent = time.monotonic()
                yield ServerEvent("", "")
        if chunk is None:
            ending = [*await self._replies.finish(), None]
            last = [given for each in ending for given in await self._exchange.with_safe_text(each)]
            for given in last:
                await self._exchange.deliver(given)
            await self._exchange.deliver(None)
            for given in last:
                yield given


async def with_end(reply: HttpReply) -> AsyncIterator[bytes | None]:
    async for chunk in reply.chunks():
        yield chunk
    yield None


async def watched_stream(
    reply: HttpReply, exchange: Exchange, note: Callable[[Exception], object]
) -> AsyncGenerator[bytes, None]:
    """As it came. Each chunk is judged first, since the agent may hang up once it has the last."""
    stream: FilteredStream | None = FilteredStream(reply.headers, exchange)
    async for chunk in with_end(reply):
        try:
            if stream:
                async for _ in stream.feed(chunk):
                    pass
        except Exception as error:
            note(error)
            stream = None
        yield chunk or b""


async def watched_body(
    reply: HttpReply, exchange: Exchange, note: Callable[[Exception], object]
) -> AsyncGenerator[bytes, None]:
    body = await _gathered(chunks := reply.chunks())
    try:
        await filtered_body(replace(reply, body=body), exchange)
    except Exception as error:
        note(error)
    yield body
    async for chunk in chunks:
        yield chunk
