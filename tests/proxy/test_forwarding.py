import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest

from injectscope.core.errors import InputError
from injectscope.proxy.http import MAX_BODY_BYTES
from injectscope.proxy.upstreams import Upstreams
from tests.support.model_apis import event_stream
from tests.support.programs import free_port
from tests.support.proxies import proxy_with
from tests.support.scripted_server import Reply, api_error, scripted_server


class PassOn:
    async def handle(self, request, forward):
        return await forward(request)


@contextmanager
def forwarding(script=lambda _: {}, base="/v1"):
    with scripted_server(script) as server, proxy_with(lambda _: PassOn(), server.url + base) as p:
        yield p, server


def raw_status(proxy, first_line, *headers):
    with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as connection:
        connection.sendall("\r\n".join([f"{first_line} HTTP/1.1", *headers, "", ""]).encode())
        return int(connection.recv(100).split()[1])


@pytest.mark.parametrize(
    ("base", "asked", "forwarded"),
    [
        ("/v1", "/v1/chat/completions?a=%2F", "/v1/chat/completions?a=%2F"),
        ("/v1/", "/chat/completions", "/v1/chat/completions"),
        ("", "/v1/messages", "/v1/messages"),
        ("/api/v1", "/api/v1/responses", "/api/v1/responses"),
        ("/api/v1", "/v1/messages", "/api/v1/messages"),
        ("/api/v1", "/api/v1/messages", "/api/v1/messages"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/v1beta/openai", "/v1/chat/completions", "/v1beta/openai/chat/completions"),
        ("/x?api-version=1&key=k", "/x/responses?a=1", "/x/responses?a=1&api-version=1&key=k"),
    ],
)
def test_a_path_is_forwarded_below_the_base_url(base, asked, forwarded):
    with forwarding(base=base) as (proxy, server):
        httpx.post(proxy.url + asked, json={}, verify=False)
    assert [request.path for request in server.requests] == [forwarded]


def test_no_request_can_choose_another_host_or_leave_the_base_url():
    with scripted_server(lambda _: {}) as other, forwarding() as (proxy, server):
        there = urlsplit(other.url).netloc
        for line in (
            f"GET {other.url}/v1/models",
            f"GET //{there}/v1/models",
            f"GET @{there}/v1/models",
            f"CONNECT {there}",
            "GET /v1/../admin",
            "GET /v1/%2e%2E/admin",
            "GET /v1/..%5cadmin",
        ):
            assert raw_status(proxy, line, "Host: localhost") == 400, line
        assert server.requests == []
        assert raw_status(proxy, "GET /v1/models", f"Host: {there}") == 200
    assert other.requests == []
    assert server.requests[0].headers["host"] == urlsplit(server.url).netloc


def test_errors_and_redirects_pass_unchanged_without_hop_by_hop_headers():
    sent = {"Retry-After": "3", "Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5"}
    replies = api_error(429, "Slow down", headers=sent), Reply("", 307, {"Location": "/moved"})
    own = {
        "Connection": "X-Mine",
        "X-Mine": "1",
        "Injectscope-Any": "1",
        "Proxy-Authorization": "x",
    }
    with forwarding(lambda request: replies[request.number]) as (proxy, server):
        error = httpx.post(f"{proxy.url}/v1/responses", json={}, headers=own | {"X-Kept": "1"})
        moved = httpx.get(f"{proxy.url}/v1/models")
    assert (error.status_code, error.json()) == (429, {"error": {"message": "Slow down"}})
    assert [name for name in sent if name in error.headers] == ["Retry-After"]
    assert [name for name in (*own, "X-Kept") if name.lower() in server.requests[0].headers] == [
        "X-Kept"
    ]
    assert (moved.status_code, moved.headers["location"], len(server.requests)) == (
        307,
        "/moved",
        2,
    )


def test_large_requests_and_websockets_are_refused_at_once():
    with forwarding() as (proxy, server):
        length = f"Content-Length: {MAX_BODY_BYTES + 1}"
        assert raw_status(proxy, "POST /v1/responses", "Host: h", length) == 413
        unannounced = (bytes(1 << 20) for _ in range(65))
        assert httpx.post(f"{proxy.url}/v1/responses", content=unannounced).status_code == 413
        upgrade = "Connection: Upgrade", "Upgrade: websocket"
        assert raw_status(proxy, "GET /v1/responses", "Host: h", *upgrade) == 426
    assert server.requests == []


def test_an_upstream_that_is_down_is_a_502_without_its_key():
    upstream = f"http://me:hunter2-password@127.0.0.1:{free_port()}/v1?key=secret-123"
    with proxy_with(lambda _: PassOn(), upstream) as proxy:
        reply = httpx.post(f"{proxy.url}/v1/responses", json={})
        assert httpx.get(f"{proxy.url}/health").json() == {"status": "ok"}
    assert (reply.status_code, "no reply from http://127.0.0.1" in reply.text) == (502, True)
    assert not any(key in reply.text + proxy.notices[0] for key in ("hunter2", "secret-123"))


def test_a_reply_that_breaks_off_is_seen_to_break_off():
    broken = Reply(headers={"Transfer-Encoding": "chunked"}, chunks=[b"2\r\nab\r\n"])
    with forwarding(lambda _: broken) as (proxy, _), pytest.raises(httpx.RemoteProtocolError):
        httpx.get(f"{proxy.url}/v1/models")


def test_when_the_agent_hangs_up_so_does_the_proxy():
    closed = threading.Event()

    def endless():
        try:
            while not closed.wait(0.01):
                yield b": more\n\n"
        finally:
            closed.set()

    with forwarding(lambda _: event_stream(endless())) as (proxy, _):
        with httpx.stream("GET", f"{proxy.url}/v1/models") as reply:
            next(reply.iter_raw())
        assert closed.wait(10)


def test_an_upstream_that_leads_back_is_not_followed_round():
    def relay(request):
        back = httpx.get(proxy.url + request.path, headers={"Via": request.headers["via"]})
        return Reply(back.content, back.status_code)

    with forwarding(relay) as (proxy, server):
        assert httpx.get(f"{proxy.url}/v1/models").status_code == 508
    assert len(server.requests) == 1


def test_each_client_reaches_its_own_upstream_and_no_other():
    anthropic = {"anthropic-version": "2023-06-01"}
    with scripted_server(lambda _: "a") as first, scripted_server(lambda _: "b") as second:
        environment = {"OPENAI_BASE_URL": f"{first.url}/v1", "ANTHROPIC_BASE_URL": second.url}
        with proxy_with(lambda _: PassOn(), Upstreams.choose(None, None, environment)) as proxy:
            assert httpx.get(f"{proxy.url}/v1/models").text == "a"
            assert httpx.get(f"{proxy.url}/v1/models", headers=anthropic).text == "b"
        del environment["ANTHROPIC_BASE_URL"]
        with proxy_with(lambda _: PassOn(), Upstreams.choose(None, None, environment)) as proxy:
            assert "--anthropic-upstream" in httpx.get(f"{proxy.url}/v1/x", headers=anthropic).text
    assert Upstreams.choose("https://api.openai.com/v1").anthropic is None
    with pytest.raises(InputError, match="No upstream is named"):
        Upstreams.choose(None, None, {"OPENAI_API_KEY": "k"})
