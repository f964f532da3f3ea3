"""Reading a reply's body within the size limit, however it is compressed."""

from __future__ import annotations

import time
import zlib

import httpx
import zstandard

from injectscope.core.limits import MIB

ACCEPTED_ENCODINGS = "gzip, zstd"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def read_body(response: httpx.Response, limit: int, deadline: float) -> str:
    """httpx expands each piece whole, so a few kilobytes could fill the memory before any check."""
    received = bytearray()
    for chunk in response.iter_raw():
        received += chunk
        if len(received) > limit:
            break
        if time.monotonic() > deadline:  # httpx times each read, not the whole reply.
            raise httpx.ReadTimeout("")
    encoding = response.headers.get("content-encoding", "").strip().lower()
    body = received if len(received) > limit else expanded(received, encoding, limit + 1)
    if len(body) > limit:
        raise httpx.DecodingError(f"the reply is larger than the limit of {limit // MIB} MiB")
    return body.decode("utf-8-sig", "replace")


def expanded(body: bytes | bytearray, encoding: str, most: int) -> bytes | bytearray:
    try:
        if encoding in ("gzip", "x-gzip", "deflate"):
            return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, most)
        if encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            return reader.read(most)
    except (zlib.error, zstandard.ZstdError) as error:
        raise httpx.DecodingError(f"the reply is not valid {encoding}: {error}") from None
    return body  # An encoding that was not asked for stays as it is, and so is not JSON.
