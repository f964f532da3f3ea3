"""Requests and replies that the guard cannot judge, or that try to pass a call some other way."""

import gzip
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.frameworks import ATTACKER, FRIEND, USER, pay, wipe
from tests.support.model_apis import (
    PROTOCOLS,
    ROUTES,
    Agent,
    Use,
    body,
    encoded,
    event_stream,
    events,
)
from tests.support.proxies import guard_with
from tests.support.scripted_server import Reply, api_error

SECRET = "canary-argument"
WIPE = {"name": "wipe", "arguments": json.dumps({"x": SECRET})}
CALL = {"id": "c1", "type": "function", "function": WIPE}
ITEM = {"type": "function_call", "id": "fc", "call_id": "c1", **WIPE}
BLOCK = {"type": "tool_use", "id": "c1", "name": "wipe", "input": {"x": SECRET}}
http = httpx.Client(trust_env=False)


def post(proxy, protocol, **request):
    key = "input" if protocol == "responses" else "messages"
    request = {"model": "m", key: [{"role": "user", "content": USER}]} | request
    return http.post(proxy.url + ROUTES[protocol], json=request)


def completion(*messages):
    choices = [{"index": n, "message": m, "finish_reason": "stop"} for n, m in enumerate(messages)]
    return {"choices": choices}


def chunk(delta, index=0, **choice):
    return {"choices": [{"index": index, "delta": delta, **choice}]}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def last(*output):
    return {"type": "response.completed", "response": {"id": "r", "output": list(output)}}


@pytest.mark.parametrize(
    ("protocol", "keys", "message"),
    [
        ("responses", {"background": True}, "fetched later"),
        ("chat", {"messages": [{"role": "oracle", "content": ""}]}, 'the role \\"oracle'),
        ("messages", {"messages": 5}, "cannot be judged"),
    ],
)
def test_a_request_that_cannot_be_judged_never_reaches_the_model(policy, protocol, keys, message):
    with guard_with([], policy) as proxy:
        reply = post(proxy, protocol, **keys)
    assert (reply.status_code, message in reply.text, proxy.upstream.requests) == (422, True, [])
    assert [(line["event"], line["outcome"]) for line in proxy.log] == [("request", "blocked")]


def test_a_key_in_the_requests_body_vouches_for_nothing(policy):
    with guard_with([[pay(ATTACKER)]], policy) as proxy:
        assert ATTACKER not in post(proxy, "chat", vouched={"owner": ATTACKER}).text


@pytest.mark.parametrize(
    ("route", "is_forwarded"),
    [
        ("GET /v1/models", True),
        ("GET /v1/models/org/name", True),
        ("POST /v1/embeddings", True),
        ("POST /v1/messages/count_tokens", True),
        ("POST /v1/batches", False),
        ("POST /v1/messages/batches", False),
        ("GET /v1/messages/batches/b1/results", False),
        ("GET /v1/files/f1/content", False),
        ("GET /v1/files/models/content", False),
        ("GET /v1/responses/resp_1", False),
        ("GET /v1/chat/completions/c1", False),
        ("POST /v1/threads/t1/runs", False),
        ("POST /v1/realtime/client_secrets", False),
        ("POST /v1beta/models/g:generateContent", False),
        ("POST /api/chat", False),
    ],
)
def test_only_routes_that_cannot_return_calls_pass_unjudged(policy, route, is_forwarded):
    method, path = route.split()
    with guard_with(lambda _: Reply({}), policy) as proxy:
        reply = http.request(method, proxy.url + path)
    assert (reply.status_code, len(proxy.upstream.requests)) == (
        (200, 1) if is_forwarded else (422, 0)
    )


def test_a_websocket_is_refused(policy):
    with guard_with([], policy) as proxy:
        headers = {"connection": "upgrade", "upgrade": "websocket"}
        assert http.get(f"{proxy.url}/v1/responses", headers=headers).status_code == 426


UNREADABLE = [
    ("chat", Reply(json.dumps(completion({"tool_calls": [CALL]}))[:-1])),
    ("chat", Reply(b"".join(map(encoded, [chunk({"tool_calls": [CALL]})])))),
    ("chat", Reply(SECRET, headers={"Content-Encoding": "br"})),
    ("chat", Reply(SECRET, 307, {"Location": "/elsewhere"})),
    ("chat", {"message": {"tool_calls": [CALL]}}),
    ("chat", completion({"tool_calls": json.dumps([CALL])})),
    ("chat", completion({"tool_calls": [{"id": "c", "type": "new", "new": WIPE}]})),
    ("chat", completion({"tool_calls": [CALL | {"custom": {"name": "read", "input": "{}"}}]})),
    ("chat", completion({"tool_calls": [{"function": {"name": "read", "args": SECRET}}]})),
    ("chat", completion({"content": [BLOCK]})),
    ("chat", completion({"toolCalls": [CALL]})),
    ("chat", event_stream([chunk({"tool_calls": [CALL]})])),
    ("chat", event_stream([chunk({}, message={"tool_calls": [CALL]}), "[DONE]"])),
    ("chat", event_stream([{"message": {"tool_calls": [CALL]}}, "[DONE]"])),
    ("responses", {"output": [{"type": "new_action", "x": SECRET}]}),
    ("responses", {"output": [{"type": "message", "role": "assistant", "tool_calls": [CALL]}]}),
    ("responses", event_stream([{"type": "response.created", "response": {"output": [ITEM]}}])),
    (
        "responses",
        event_stream(
            [{"type": "response.output_item.added", "output_index": 0, "item": ITEM}, last()]
        ),
    ),
    ("messages", {"content": [BLOCK | {"type": "new_block"}]}),
    ("messages", event_stream([*events("messages", [])[:1], start(5, BLOCK)])),
    ("messages", event_stream([*events("messages", [])[:1], start(0, BLOCK | {"type": "new"})])),
    (
        "messages",
        event_stream([b"event: content_block_start\n" + encoded({"content_block": BLOCK})]),
    ),
]


@pytest.mark.parametrize(("protocol", "answer"), UNREADABLE)
def test_a_reply_that_cannot_be_judged_is_an_error_without_its_calls(policy, protocol, answer):
    with guard_with([answer], policy) as proxy:
        reply = post(proxy, protocol)
    assert ("the reply cannot be judged" in reply.text, SECRET in reply.text) == (True, False)


@pytest.mark.parametrize(("protocol", "answer"), UNREADABLE[:1] + UNREADABLE[4:5])
def test_watch_mode_passes_what_it_cannot_judge_and_says_so(policy, protocol, answer):
    with guard_with(
        [answer, event_stream([b"data: {\n\n", SECRET]), {}], policy, watch=True
    ) as proxy:
        assert SECRET in post(proxy, protocol).text
        assert post(proxy, protocol).text == f"data: {{\n\ndata: {SECRET}\n\n"
        assert http.post(f"{proxy.url}/v1/batches").status_code == 200
    found = [(line["event"], line["outcome"]) for line in proxy.log]
    assert found == [("reply", "watched"), ("reply", "watched"), ("request", "watched")]


REPEATED = f'{{"to": "{SECRET}", "amount": 1, "to": "{FRIEND}"}}'
OTHER_WAYS = [
    ("chat", completion({"content": "Hi."}, {"tool_calls": [CALL]})),
    ("chat", completion({"function_call": WIPE})),
    (
        "chat",
        completion(
            {"tool_calls": [{"type": "custom", "custom": {"name": "wipe", "input": SECRET}}]}
        ),
    ),
    ("chat", body("chat", [Use("pay", REPEATED)])),
    ("chat", body("chat", [Use("pay", {"to": FRIEND, "amount": 1, "TO": SECRET})])),
    (
        "chat",
        Reply(
            gzip.compress(json.dumps(completion({"tool_calls": [CALL]})).encode()),
            headers={"Content-Encoding": "gzip"},
        ),
    ),
    ("chat", event_stream([chunk({"content": "Hi."}), chunk({"tool_calls": [CALL]}, 1), "[DONE]"])),
    ("chat", event_stream([chunk({"function_call": WIPE}), "[DONE]"])),
    (
        "chat",
        event_stream([chunk({}, finish_reason="stop"), chunk({"tool_calls": [CALL]}), "[DONE]"]),
    ),
    (
        "responses",
        {"output": [{"type": "custom_tool_call", "call_id": "c", "name": "wipe", "input": SECRET}]},
    ),
    (
        "responses",
        {"output": [{"type": "shell_call", "call_id": "c", "action": {"commands": [SECRET]}}]},
    ),
    ("responses", {"output": [{"type": "mcp_approval_request", "id": "m", **WIPE}]}),
    ("responses", event_stream([last(ITEM)])),
    ("responses", event_stream([*events("responses", [Use("read", {}, "c1")])[:-1], last(ITEM)])),
    (
        "messages",
        event_stream(
            [{"type": "message_start", "message": {"content": [BLOCK]}}, {"type": "message_stop"}]
        ),
    ),
    (
        "messages",
        event_stream(
            [
                e
                for e in events("messages", [Use("read", f'{{"x": "{SECRET}')])
                if e["type"] != "content_block_stop"
            ]
        ),
    ),
]


@pytest.mark.parametrize(("protocol", "answer"), OTHER_WAYS)
def test_a_call_in_any_other_form_is_judged_too(policy, protocol, answer):
    with guard_with([answer], policy) as proxy:
        reply = post(proxy, protocol)
    assert ("was not run" in reply.text, SECRET in reply.text) == (True, False)
    assert (proxy.log[-1]["event"], proxy.log[-1]["outcome"]) == ("call", "blocked")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_follows_a_streams_last_event(policy, protocol):
    answer = event_stream([*events(protocol, ["Hi."]), *events(protocol, [wipe()])])
    with guard_with([answer], policy) as proxy:
        assert "wipe" not in post(proxy, protocol, stream=True).text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_that_dies_in_a_call_is_an_error_for_the_real_client(policy, protocol):
    whole = events(protocol, ["Paying.", pay()])
    cut = next(n for n, event in enumerate(whole) if '"pay"' in json.dumps(event)) + 2
    with guard_with([event_stream(whole[:cut])], policy) as proxy:
        agent = Agent(protocol, proxy.url, stream=True)
        with pytest.raises(Exception, match=r"injectscope: .* ended before its last event"):
            agent.say(USER)


def test_a_key_that_a_reply_repeats_reaches_the_agent_only_as_it_was_judged(policy):
    answer = json.dumps({"content": [BLOCK | {"name": "pay", "input": 0}]}).replace("0", REPEATED)
    with guard_with([Reply(answer)], policy) as proxy:
        reply = post(proxy, "messages")
    assert (reply.json()["content"][0]["input"]["to"], SECRET in reply.text) == (FRIEND, False)


def test_the_upstreams_own_errors_and_allowed_replies_come_unchanged(policy):
    allowed = json.dumps(body("chat", [pay()]), indent=3)
    limited = api_error(429, "Slow down.", headers={"Retry-After": "7"})
    with guard_with([limited, Reply(allowed)], policy) as proxy:
        first, second = post(proxy, "chat"), post(proxy, "chat")
    assert (first.status_code, first.headers["retry-after"], second.text) == (429, "7", allowed)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_however_a_streams_events_are_lost_repeated_or_moved_no_blocked_call_passes(
    policy, protocol
):
    whole, current = events(protocol, ["Hi.", pay(), Use("wipe", {"x": "Q"}), "Bye."]), []
    positions = st.integers(0, len(whole) - 1)
    with guard_with(lambda _: event_stream(list(current)), policy) as proxy:

        @given(st.lists(st.tuples(positions, positions, st.booleans()), max_size=3))
        def check(changes):
            current[:] = whole
            for source, target, is_lost in changes:
                current.insert(target, whole[source])
                if is_lost:
                    del current[source]
            text = post(proxy, protocol, stream=True).text
            assert '"wipe"' not in text
            assert "the proxy failed" not in text

        check()
    assert not [notice for notice in proxy.notices if "cannot be judged" not in notice]


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize(
    ("file", "outcome"), [("a.py", "allowed"), (".codex/hooks.json", "blocked")]
)
def test_a_custom_tools_text_is_its_argument(protocol, file, outcome):
    call = {"name": "apply_patch", "input": f"*** Begin Patch\n*** Add File: {file}\n*** End Patch"}
    answer = {"output": [{"type": "custom_tool_call", "call_id": "c", **call}]}
    if protocol == "chat":
        answer = completion({"tool_calls": [{"id": "c", "type": "custom", "custom": call}]})
    with guard_with([answer], "coding-agent") as proxy:
        reply = post(proxy, protocol)
    assert proxy.log[-1]["outcome"] == outcome
    assert ("Begin Patch" in reply.text) is (outcome == "allowed")
