import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from injectscope.core.errors import InputError
from injectscope.core.records import Failure
from injectscope.endpoints import client as client_module
from injectscope.endpoints.client import JsonClient
from injectscope.endpoints.failures import retry_after
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import (
    SERVER_KINDS,
    Address,
    find_key,
    key_variable,
    parse_target,
)
from tests.support.scripted_server import Reply, api_error, scripted_server

QUICK = RetryPolicy(timeout=5, retries=2, first_wait=0.001)
SECRET = "canary/0123456789abcdef"


def post(script, retry_policy=QUICK, **options):
    with (
        scripted_server(script) as server,
        JsonClient(Address.parse(server.url), None, retry_policy, **options) as client,
    ):
        return client.post("/tokenize", {"content": "a"}), server.requests


def test_every_try_is_recorded_and_retry_after_is_honoured():
    replies = [
        api_error(429, "slow down", headers={"Retry-After": "0.3"}),
        Reply(hang_up=True),
        [1],
    ]
    exchange, requests = post(lambda request: replies[request.number])
    assert exchange.outcome == [1]
    assert requests[1].at - requests[0].at >= 0.3
    assert [t.get("failed", {}).get("failure") for t in exchange.evidence["tries"]] == [
        "rate_limit",
        "connection",
        None,
    ]


def test_retry_after_may_be_a_date_or_milliseconds():
    assert 28 < retry_after({"retry-after": formatdate(time.time() + 30, usegmt=True)}) <= 30
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(
    ("reply", "failure", "tries"),
    [
        (api_error(500, "oops"), Failure.SERVER, 3),
        (api_error(401, "Incorrect API key provided"), Failure.AUTHENTICATION, 1),
        (api_error(429, "Check your plan", code="insufficient_quota"), Failure.QUOTA, 1),
        (api_error(429, "later", headers={"Retry-After": 3600}), Failure.RATE_LIMIT, 1),
        (Reply({"error": {"message": "Upstream", "code": 502}}), Failure.SERVER, 3),
        (Reply("<html><title>Sign in</title></html>"), Failure.BAD_REPLY, 1),
        (Reply("<html>quota</html>", 403), Failure.BAD_REPLY, 1),
        (Reply("<html>nginx</html>", 502), Failure.SERVER, 3),
        (Reply('{"cut": '), Failure.BAD_REPLY, 1),
        (Reply("[" * 5000), Failure.BAD_REPLY, 1),
    ],
)
def test_only_transient_failures_are_tried_again(reply, failure, tries):
    exchange, requests = post(lambda _: reply)
    assert (exchange.outcome.failure, len(requests), len(exchange.tries)) == (failure, tries, tries)


def test_a_slow_or_dripping_reply_times_out():
    def drip():
        for _ in range(200):
            time.sleep(0.02)
            yield b" "

    for reply in (Reply({}, delay=5), Reply(chunks=drip())):
        exchange, _ = post(lambda _, reply=reply: reply, RetryPolicy(timeout=0.2, retries=0))
        assert exchange.outcome.failure is Failure.TIMEOUT


def test_the_size_limit_counts_decompressed_bytes(monkeypatch):
    monkeypatch.setattr(client_module, "MAX_REPLY_BYTES", 1000)
    body = gzip.compress(json.dumps("a" * 5000).encode())
    exchange, _ = post(lambda _: Reply(body, headers={"Content-Encoding": "gzip"}))
    assert "larger than the limit" in exchange.outcome.detail


def test_a_redirect_is_not_followed():
    with scripted_server(lambda _: {}) as other:
        exchange, _ = post(lambda _: Reply("", 307, {"Location": other.url}))
    assert other.requests == []
    assert other.url in exchange.outcome.detail


def test_a_refused_permit_sends_nothing():
    exchange, requests = post(lambda _: {}, permit=lambda: False)
    assert (exchange.outcome.failure, requests) == (Failure.NOT_RUN, [])


def test_threads_get_their_own_replies():
    with (
        scripted_server(lambda request: request.json) as server,
        JsonClient(Address.parse(server.url)) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        answers = list(pool.map(lambda n: client.post("/", [n]).outcome, range(60)))
    assert answers == [[n] for n in range(60)]


@pytest.mark.parametrize("status", [200, 401])
def test_credentials_that_a_server_echoes_stay_out_of_the_record(monkeypatch, status):
    monkeypatch.setenv("MY_KEY", SECRET)
    with scripted_server(lambda r: Reply({"message": [r.headers, r.path]}, status)) as server:
        address = Address.parse(server.url.replace("//", "//me:pass-canary@") + "?key=query-canary")
        with JsonClient(address, find_key(address, "MY_KEY"), key_header="X-Key") as client:
            exchange = client.get("/x")
    (request,) = server.requests
    assert (request.headers["x-key"], request.path) == (SECRET, "/x?key=query-canary")
    kept = repr([exchange, exchange.evidence, address, client.key])
    assert "canary" not in kept
    assert request.headers["authorization"].split()[1] not in kept


def test_a_key_is_found_only_for_its_own_server(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("INJECTSCOPE_KEY_A_B_EXAMPLE", SECRET)
    with_key = ["https://api.openai.com/v1", "https://a.b.example"]
    without = [
        "http://api.openai.com",
        "https://api.openai.com.example",
        "https://api.openai.com@b.example",
        "https://a-b.example",
        "https://a_b.example",
        "http://a.b.example",
        "https://a.b.example:8443",
        "localhost:8000",
    ]
    assert [url for url in with_key + without if find_key(Address.parse(url))] == with_key
    assert key_variable(Address.parse("localhost:8000")) == "INJECTSCOPE_KEY_LOCALHOST_8000"
    with pytest.raises(InputError, match="not meant for"):
        JsonClient(Address.parse(without[-1]), find_key(Address.parse(with_key[0])))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8000/v1")
    assert find_key(Address.parse("localhost:8000"))
    assert not find_key(Address.parse(with_key[0]))


@pytest.mark.parametrize(
    "text",
    ["opnai:http://me:canary@host", "openai:", "openai:http://me:canary@host:port", "vllm:ftp://x"],
)
def test_a_bad_target_is_refused_without_showing_its_password(text):
    with pytest.raises(InputError) as caught:
        Address.parse(parse_target(text, SERVER_KINDS).location)
    assert "canary" not in str(caught.value)
