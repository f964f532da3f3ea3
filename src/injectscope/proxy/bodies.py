"""Reading bodies within the size limit: compression, and server-sent events."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

import httpx
from starlette.datastructures import Headers

from injectscope.core.errors import InputError
from injectscope.core.limits import MAX_REPLY_BYTES, MIB
from injectscope.endpoints.bodies import expanded
from injectscope.protocols.replies import ServerEvent

MAX_BODY_BYTES = MAX_REPLY_BYTES
"""Of a request or a reply, after decompression."""
TOO_LARGE = f"it is larger than the limit of {MAX_BODY_BYTES // MIB} MiB."
_PLAIN, _ZLIB = ("", "identity"), ("gzip", "x-gzip", "deflate")
_LINE_END = re.compile(rb"\r\n|\r|\n")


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
