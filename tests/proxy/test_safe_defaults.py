"""Who may use the proxy, where keys go, and what one request can do to the others."""

import json
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import openai
import pytest

from injectscope import read_traces
from injectscope.proxy.http import Request
from injectscope.proxy.recorder import Recorder, TraceFolder
from injectscope.proxy.upstreams import Upstreams
from tests.support.model_apis import KEY, PROTOCOLS, ROUTES, Agent, Use, answering
from tests.support.proxies import guard_with, proxy_process, proxy_with
from tests.support.scripted_server import scripted_server

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
http = httpx.Client(trust_env=False, timeout=20)


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text("rules: [{tool: note, action: allow}]")
    return str(tmp_path / "policy.yaml")


def recorder(folder, upstream):
    return proxy_with(lambda notify: Recorder(TraceFolder(folder), notify), f"{upstream.url}/v1")


def test_a_web_pages_request_never_reaches_the_upstream(policy, tmp_path):
    refused = [
        *({"origin": page} for page in ("https://page.example", "null", "http://localhost:3000")),
        *({"host": name} for name in ("page.example:8700", "localhost.page.example", "a.local.io")),
        {"sec-fetch-site": "cross-site"},
    ]
    names = ("localhost:1", "[::1]:1", "10.0.0.7", "guard:8700", "host.docker.internal:1")
    with guard_with([], policy) as guard, recorder(tmp_path / "out", guard.upstream) as record:
        for url in (guard.url + ROUTES["chat"], record.url + ROUTES["chat"]):
            guard.upstream.requests.clear()
            assert {http.post(url, json=ASKED, headers=h).status_code for h in refused} == {403}
            assert guard.upstream.requests == []
            assert all(http.post(url, json=ASKED, headers={"host": n}).is_success for n in names)


def test_a_log_that_nobody_reads_does_not_stop_a_guard_under_its_own_name(policy):
    with (
        scripted_server(answering(lambda _: [Use("note", {"text": "x " * 20_000})])) as upstream,
        proxy_process(
            *("guard", policy, "--upstream", f"{upstream.url}/v1", "--log-content"),
            *("--allow-host", "Guard.shop.example"),
        ) as (process, url),
    ):
        own = {"host": "guard.shop.example:443"}
        for _ in range(6):  # Several times what a pipe holds.
            assert http.post(url + ROUTES["chat"], json=ASKED, headers=own).is_success
        assert http.get(f"{url}/v1/batches").status_code == 422  # It prints a notice too.
        assert http.get(f"{url}/health").is_success
        process.terminate()
        lines = [json.loads(line) for line in process.stderr if line.startswith("{")]
    assert [line["event"] for line in lines] == ["call"] * 6 + ["request"]


@pytest.mark.parametrize(
    ("upstream", "variables", "expected"),
    [
        ("a.example", {"ANTHROPIC_BASE_URL": "b.example"}, ("a.example", "b.example")),
        ("a.example", {"OPENAI_BASE_URL": "b.example"}, ("a.example", "a.example")),
        ("api.anthropic.com", {"OPENAI_BASE_URL": "b.example"}, ("b.example", "api.anthropic.com")),
        ("a.example", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:8700"}, ("a.example", "a.example")),
    ],
)
def test_a_key_goes_to_the_server_that_its_variable_names(upstream, variables, expected):
    chosen = Upstreams.choose(upstream, None, variables, own_port=8700)
    assert (chosen.openai.host, chosen.anthropic.host) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_reply_that_cannot_be_judged_is_paid_for_once(policy, protocol):
    with (
        guard_with(lambda _: [Use("", {})], policy) as proxy,
        pytest.raises((openai.InternalServerError, anthropic.InternalServerError)),
    ):
        Agent(protocol, proxy.url, max_retries=2).say("Hi.")
    assert len(proxy.upstream.requests) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_log_never_holds_the_requests_key(policy, protocol):
    call = Use(KEY, {"text": f"Use {KEY.upper()}.", KEY: [KEY[:-2]]})
    with guard_with([[call]], policy, log_content=True) as proxy:
        Agent(protocol, proxy.url, stream=True).say("Hi.")
    assert proxy.log[0]["arguments"]["text"] == "Use [hidden]."
    assert KEY[:-2] not in json.dumps(proxy.log).lower()


@pytest.mark.parametrize("command", ["guard", "record"])
def test_a_large_request_is_read_while_others_are_answered(policy, tmp_path, monkeypatch, command):
    began, may_end, read = threading.Event(), threading.Event(), Request.json

    def read_slowly(request):
        if len(request.body) > 1_000_000:
            began.set()
            assert may_end.wait(40)
        return read(request)

    monkeypatch.setattr(Request, "json", read_slowly)
    large = ASKED | {"messages": [{"role": "user", "content": "x" * 1_000_000}]}
    with (
        guard_with([], policy) as guard,
        recorder(tmp_path / "out", guard.upstream) as record,
        ThreadPoolExecutor() as pool,
    ):
        url = (guard if command == "guard" else record).url + ROUTES["chat"]
        pending = pool.submit(http.post, url, json=large)
        try:
            assert began.wait(30)
            assert http.post(url, json=ASKED).is_success
            assert not pending.done()
        finally:
            may_end.set()
        assert pending.result().is_success


@pytest.mark.parametrize("kept", [2, 3, 4])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_record_saves_each_call_once_when_histories_are_shortened(tmp_path, protocol, kept):
    script = answering(lambda request: [Use("note", {"n": request.number})])
    with scripted_server(script) as upstream, recorder(tmp_path / "out", upstream) as proxy:
        agents = [Agent(protocol, proxy.url) for _ in range(2)]
        for agent in agents:
            agent.say("Take notes.")
        for agent in agents * 4:
            agent.history[1:] = agent.history[1:][1 - kept :]
            agent.answer("Noted.")
    saved = list(read_traces(tmp_path / "out"))
    numbers = [[each.call.arguments["n"] for each in one.calls] for one in saved]
    assert numbers == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    assert [(len(one.outputs), one.gaps) for one in saved] == [(4, ())] * 2
    assert {stat.S_IMODE(f.stat().st_mode) for f in Path(tmp_path / "out").iterdir()} == {0o600}
