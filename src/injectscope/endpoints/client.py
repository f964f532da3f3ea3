"""JSON over HTTP to one server, with every try on record. Threads may share a client."""

from __future__ import annotations

import base64
import functools
import json
import re
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import quote_plus

import httpx
import zstandard
from pydantic import JsonValue

from injectscope.core.errors import InputError, describe
from injectscope.core.limits import MAX_REPLY_BYTES, MIB
from injectscope.core.records import NOT_RUN, Failed, Failure, Record
from injectscope.core.secrets import HIDDEN, hide_keys
from injectscope.endpoints.failures import (
    TRANSIENT,
    RefusalCheck,
    read_reply,
    retry_after,
    status_in,
)
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import Address, Key
from injectscope.runs.executors import call_within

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


Interpret = Callable[[Any], Any]
"""Turns a reply's JSON into the caller's own value, or into a `Failed`."""

_CONNECT_SECONDS = 10
_LONGEST_STORED_ERROR = 20_000
_SHORTEST_REAL_KEY = 8


class Try(Record):
    """One request and what came of it. Headers are never kept."""

    at: datetime
    seconds: float
    status: int | None = None
    reply: str = ""
    retry_after: float | None = None
    failed: Failed | None = None
    control: JsonValue = None
    """The body of a harmless request that was sent to see whether the key still works."""


@dataclass(frozen=True)
class Exchange:
    """One request with all its tries."""

    method: str
    url: str
    request: Any
    tries: tuple[Try, ...]
    outcome: Any
    """The reply's JSON, or a `Failed`."""

    @property
    def status(self) -> int | None:
        return next((t.status for t in reversed(self.tries) if t.control is None), None)

    @property
    def evidence(self) -> dict[str, JsonValue]:
        """Fit for `Attempt.evidence`."""
        tries: list[JsonValue] = [t.model_dump(mode="json", exclude_none=True) for t in self.tries]
        return {"method": self.method, "url": self.url, "request": self.request, "tries": tries}


class JsonClient:
    """Sends JSON to one server, with retries and within a time limit.

    It never raises for what a server or the network does, and never follows a redirect.
    The key goes in `key_header`: as a bearer token in `Authorization`, and bare in any other.
    `permit` is asked before each try, so that a caller can cap the number of requests.
    """

    def __init__(
        self,
        address: Address,
        key: Key | None = None,
        retry_policy: RetryPolicy | None = None,
        *,
        key_header: str = "Authorization",
        headers: Iterable[tuple[str, str]] = (),
        permit: Callable[[], bool] = lambda: True,
    ) -> None:
        if key and key.origin != address.origin:
            raise InputError(f"the key in {key.variable} is not meant for {address.origin}.")
        self.address, self.key, self.retry_policy = address, key, retry_policy or RetryPolicy()
        self._permit = permit
        self._headers, self._secrets = _credentials(address, key, key_header)
        self._headers.update(headers)
        self._idle: list[httpx.Client] = []
        self._urls: dict[str, httpx.URL] = {}
        self._stopped = threading.Event()
        self._quiet_until = 0.0
        self._refusals = RefusalCheck()
        self._last_answered: dict[str, Any] = {}

    def get(self, route: str = "") -> Exchange:
        return self._exchange("GET", route, None, None, None)

    def post(
        self, route: str, body: Any, interpret: Interpret | None = None, harmless: Any = None
    ) -> Exchange:
        """A transient `Failed` from `interpret` is tried again, like any other.

        Where a refusal seems to be of the key, `harmless` is sent to find out. Without it, the
        last body that this route answered is.
        """
        return self._exchange("POST", route, body, interpret, harmless)

    def stop(self) -> None:
        """End every wait, and send nothing more. Requests in flight get a moment to finish."""
        self._stopped.set()

    def close(self) -> None:
        self.stop()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(
        self, method: str, route: str, body: Any, interpret: Interpret | None, harmless: Any
    ) -> Exchange:
        tries: list[Try] = []
        outcome: Any = NOT_RUN

        def control() -> object:
            sent = harmless or self._last_answered.get(route)
            if sent is None:
                return outcome
            if self._stopped.is_set() or not self._permit():
                return NOT_RUN
            record, reply = self._try(method, route, sent, None)
            tries.append(record.model_copy(update={"control": sent}))
            return reply

        def should_try_again() -> bool:
            nonlocal outcome
            while (wait := self._quiet_until - time.monotonic()) > 0 and not self._stopped.wait(
                wait
            ):
                pass
            if self._stopped.is_set() or not self._permit():
                return False
            record, outcome = self._try(method, route, body, interpret)
            tries.append(record)
            if not record.failed:
                self._refusals.note_answer()
                self._last_answered[route] = body
                return False
            place, status = len(tries) - 1, status_in(record.failed.detail) or record.status
            outcome = self._refusals.reconsider(outcome, status, record.retry_after, control)
            tries[place] = record.model_copy(update={"failed": outcome})
            if outcome.failure not in TRANSIENT:
                return False
            if (wait := record.retry_after or 0) > self.retry_policy.longest_wait:
                return False
            # The server's request to wait holds for every thread.
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            return True

        self.retry_policy.persist(
            should_try_again, self._stopped, lambda: tries[-1].retry_after is None
        )
        return Exchange(method, self.address.url(route), body, tuple(tries), outcome)

    def _try(
        self, method: str, route: str, body: Any, interpret: Interpret | None
    ) -> tuple[Try, Any]:
        at, started = datetime.now(UTC), time.monotonic()
        status, text, wait = None, "", None
        timeout = self.retry_policy.timeout
        send = functools.partial(self._send, method, route, body, started + timeout)
        try:
            # httpx's own limit is on each read, which a server that trickles never reaches.
            response, text = call_within(timeout, send, self._stopped)
        except TimeoutError as error:
            is_late = time.monotonic() - started >= timeout
            outcome: Any = self._transport_failure(error) if is_late else NOT_RUN
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            outcome = self._transport_failure(error)
        else:
            status = response.status_code
            # A placeholder such as "none" may be a word of a real answer, which must stay whole.
            text = self._hide(text, _SHORTEST_REAL_KEY if status < 300 else 1)
            outcome = _redirect(response) or read_reply(status, text, body)
            if interpret and not isinstance(outcome, Failed):
                outcome = interpret(outcome)
            if isinstance(outcome, Failed):
                text = hide_keys(text[:_LONGEST_STORED_ERROR])
                wait = retry_after(response.headers, text if status == 429 else "")
        failure = None
        if isinstance(outcome, Failed):
            detail = self._hide(outcome.detail, _SHORTEST_REAL_KEY)
            failure = outcome = Failed(failure=outcome.failure, detail=detail)
        seconds = round(time.monotonic() - started, 4)
        record = Try(
            at=at, seconds=seconds, status=status, reply=text, retry_after=wait, failed=failure
        )
        return record, outcome

    def _send(
        self, method: str, route: str, body: Any, deadline: float
    ) -> tuple[httpx.Response, str]:
        content = None if body is None else json.dumps(body).encode()
        if route not in self._urls:
            self._urls[route] = httpx.URL(self.address.url(route, with_secrets=True))
        with self._connection() as http:
            # Built here, so that the request carries no cookie and its URL is parsed once.
            sent = httpx.Request(method, self._urls[route], headers=http.headers, content=content)
            with closing(http.send(sent, stream=True)) as response:
                return response, read_body(response, MAX_REPLY_BYTES, deadline)

    @contextmanager
    def _connection(self) -> Iterator[httpx.Client]:
        """A client for each request in flight: one shared pool costs more with each thread."""
        try:
            http = self._idle.pop()
        except IndexError:
            timeout = self.retry_policy.timeout
            connect = min(timeout * 0.9, _CONNECT_SECONDS)  # To be told from a slow reply.
            http = httpx.Client(
                headers=self._headers,
                timeout=httpx.Timeout(timeout, connect=connect),
                verify=certificates_for(self.address),
                trust_env=not self.address.is_local,  # A proxy cannot reach this machine.
            )
        try:
            yield http
        finally:
            self._idle.append(http)
            if self._stopped.is_set():  # This request may have outlived `close`.
                self.close()

    def _transport_failure(self, error: Exception) -> Failed:
        origin = self.address.origin
        if isinstance(error, httpx.TimeoutException | TimeoutError) and not isinstance(
            error, httpx.ConnectTimeout
        ):
            detail = f"No complete reply from {origin} within {self.retry_policy.timeout:g} s."
            return Failed(failure=Failure.TIMEOUT, detail=detail)
        failure = (
            Failure.CONNECTION if isinstance(error, httpx.TransportError) else Failure.BAD_REPLY
        )
        return Failed(failure=failure, detail=f"{origin}: {describe(error)}")

    def _hide(self, text: str, shortest: int) -> str:
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_REAL_KEY:
                text = text.replace(secret, HIDDEN)
            elif len(secret) >= shortest:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return text


def _credentials(
    address: Address, key: Key | None, key_header: str
) -> tuple[dict[str, str], list[str]]:
    """The headers to send, and each secret in every spelling that a server may echo."""
    headers = {"Content-Type": "application/json", "User-Agent": "injectscope"}
    headers["Accept-Encoding"] = ACCEPTED_ENCODINGS
    secrets = [value for _, value in address.secret_query]
    if address.login:
        token = base64.b64encode(":".join(address.login).encode()).decode()
        headers["Authorization"] = f"Basic {token}"
        secrets += [token, address.login[1] or address.login[0]]
    if key:
        is_bearer = key_header.lower() == "authorization"
        headers |= (
            {"Authorization": f"Bearer {key.secret}"} if is_bearer else {key_header: key.secret}
        )
        secrets.append(key.secret)
    spellings = {
        spelling
        for secret in filter(None, secrets)
        for spelling in (
            secret,
            quote_plus(secret),
            json.dumps(secret)[1:-1],
            secret.replace("/", "\\/"),
        )
    }
    return headers, sorted(spellings, key=len, reverse=True)


def _redirect(response: httpx.Response) -> Failed | None:
    if not 300 <= response.status_code < 400:
        return None
    place = hide_keys(response.headers.get("location", "").partition("?")[0][:200])
    detail = f"HTTP {response.status_code}: redirects are not followed. This one leads to {place}"
    return Failed(failure=Failure.BAD_REQUEST, detail=detail)


def certificates_for(address: Address) -> ssl.SSLContext:
    return _certificates() if address.scheme == "https" else _no_certificates()


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()


@functools.cache
def _no_certificates() -> ssl.SSLContext:
    """For plain HTTP: it trusts nobody, and saves loading the certificate store."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
