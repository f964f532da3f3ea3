"""Where requests go, the connections there, and the variables that send clients to us."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlencode

import anyio
import httpx
from starlette.datastructures import Headers

from injectscope.core.errors import InputError, describe
from injectscope.endpoints.client import certificates_for
from injectscope.endpoints.targets import Address
from injectscope.proxy.http import (
    HttpReply,
    ProxyError,
    RawHeaders,
    Request,
    UpstreamError,
    end_to_end,
)

# The official clients read the first of each. LangChain, LiteLLM and LlamaIndex read the others.
OPENAI_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
ANTHROPIC_VARIABLES = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")


@dataclass(frozen=True)
class Upstreams:
    openai: Address | None
    anthropic: Address | None

    @classmethod
    def choose(
        cls,
        upstream: str | None,
        anthropic_upstream: str | None = None,
        environment: Mapping[str, str] | None = None,
        own_port: int = 0,
    ) -> Upstreams:
        """Those that are named, or else those that the environment holds. There is no default."""
        variables = environment or {}
        if not upstream:
            openai = _from_environment(OPENAI_VARIABLES, variables)
            anthropic = _from_environment(ANTHROPIC_VARIABLES, variables)
        else:
            openai = anthropic = named = Address.parse(upstream)

            def own_server(names: tuple[str, ...]) -> Address | None:
                """A client's key is meant for the server that its variable names."""
                found = _from_environment(names, variables)
                is_this_proxy = found and found.is_local and found.port == own_port
                return None if not found or is_this_proxy or found.origin == named.origin else found

            if named.host == "api.anthropic.com":
                openai = own_server(OPENAI_VARIABLES) or named
            if not anthropic_upstream:
                # OpenAI has no Messages API, and must not be sent an Anthropic key.
                fallback = None if named.host == "api.openai.com" else named
                anthropic = own_server(ANTHROPIC_VARIABLES) or fallback
        if anthropic_upstream:
            anthropic = Address.parse(anthropic_upstream)
        if not (openai or anthropic):
            raise InputError(
                "No upstream is named, and neither OPENAI_BASE_URL nor ANTHROPIC_BASE_URL is set. "
                "Give the base URL that the agent uses, such as --upstream "
                "https://api.openai.com/v1 or --upstream https://api.anthropic.com."
            )
        return cls(openai, anthropic)

    @property
    def addresses(self) -> list[Address]:
        return list(dict.fromkeys(filter(None, (self.openai, self.anthropic))))

    @property
    def secrets(self) -> list[str]:
        """The keys and passwords in the upstreams' URLs."""
        pairs = [pair for each in self.addresses for pair in (*each.secret_query, each.login)]
        return [pair[1] for pair in pairs if pair]

    def route(self, request: Request) -> tuple[Address, str]:
        """The upstream, and the path and query to ask it for. Nothing in a request picks a host."""
        path = request.path
        is_anthropic = "anthropic-version" in request.headers or path.endswith("/v1/messages")
        address = self.anthropic if is_anthropic else self.openai
        if address is None:
            api, flag = ("Anthropic", "anthropic-") if is_anthropic else ("OpenAI", "")
            raise ProxyError(400, f"no upstream is named for {api}'s API. Add --{flag}upstream.")
        if not path.startswith(f"{address.path}/"):
            # Anthropic's clients add /v1 themselves. For OpenAI's it is part of the base URL.
            if path.startswith("/v1/") and (address.path.endswith("/v1") or not is_anthropic):
                path = path.removeprefix("/v1")
            path = address.path + path
        sent = {unquote(pair.partition("=")[0]) for pair in request.query.split("&")}
        own = [pair for pair in (*address.query, *address.secret_query) if pair[0] not in sent]
        query = "&".join(filter(None, (request.query, urlencode(own))))
        return address, f"{path}?{query}" if query else path

    def variables(self, proxy_url: str, *, all_clients: bool = False) -> dict[str, str]:
        """With `all_clients`, a client that has no upstream comes to the proxy too, and fails."""
        found: dict[str, str] = {}
        if self.openai or all_clients:
            path = self.openai.path if self.openai else ""
            found |= dict.fromkeys(OPENAI_VARIABLES, proxy_url + path)
        if self.anthropic or all_clients:
            path = self.anthropic.path.removesuffix("/v1") if self.anthropic else ""
            found |= dict.fromkeys(ANTHROPIC_VARIABLES, proxy_url + path)
        return found


def _from_environment(names: tuple[str, ...], environment: Mapping[str, str]) -> Address | None:
    for name in names:
        if url := environment.get(name, "").strip():
            try:
                return Address.parse(url)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return None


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
        client = idle.pop() if idle else new_client(address)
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


def new_client(address: Address) -> httpx.AsyncClient:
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
