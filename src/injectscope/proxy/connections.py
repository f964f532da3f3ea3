"""Connections to the servers that the user named."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx
from starlette.datastructures import Headers

from injectscope.core.errors import describe
from injectscope.endpoints.client import certificates_for
from injectscope.endpoints.targets import Address
from injectscope.proxy.http import HttpReply, RawHeaders, UpstreamError, end_to_end

# How long to wait for a reply is the agent's choice: when it hangs up, so does the proxy.
_TIMEOUT = httpx.Timeout(None, connect=15)
_MOST_IDLE = 128


class Connections:
    """A client for each request in flight, since one shared pool slows with each open stream."""

    def __init__(self) -> None:
        self._idle: defaultdict[Address, list[httpx.AsyncClient]] = defaultdict(list)

    @asynccontextmanager
    async def send(
        self, address: Address, method: str, target: str, headers: RawHeaders, body: bytes
    ) -> AsyncIterator[HttpReply]:
        """The reply's body is as it came, compressed or not. Redirects are not followed."""
        idle = self._idle[address]
        client = idle.pop() if idle else _new_client(address)
        has_key = any(name == b"authorization" for name, _ in headers)
        response = None
        try:
            try:
                request = httpx.Request(
                    method, address.origin + target, headers=headers, content=body
                )
                login = None if has_key else address.login
                response = await client.send(request, stream=True, auth=login)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise UpstreamError(f"no reply from {address.origin}: {_cause(error)}") from None
            kept = Headers(raw=end_to_end(response.headers.raw))
            yield HttpReply(response.status_code, kept, _chunks(response, address))
        finally:
            with anyio.CancelScope(shield=True):
                if response:
                    await response.aclose()
                if response and len(idle) < _MOST_IDLE:
                    idle.append(client)
                else:
                    await client.aclose()

    async def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()


def _new_client(address: Address) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        timeout=_TIMEOUT,
        verify=certificates_for(address),
        trust_env=not address.is_local,  # An HTTP proxy cannot reach this machine.
    )


async def _chunks(response: httpx.Response, address: Address) -> AsyncGenerator[bytes, None]:
    try:
        async for chunk in response.aiter_raw():
            yield chunk
    except httpx.HTTPError as error:
        raise UpstreamError(f"{address.origin} broke off its reply: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """Only a failed connection is described in full: other errors can quote a header."""
    return describe(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
