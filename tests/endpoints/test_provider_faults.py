"""What providers really send, in every layer that calls them."""

import gzip
import signal
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import zlib
from pathlib import Path

import pytest
import zstandard

from injectscope import benchmark_detectors, load_run, measure_actions, probe_runtime, run_models
from injectscope.core.records import Failure
from injectscope.endpoints import client
from injectscope.endpoints import failures as refusals
from injectscope.endpoints.chat import ChatClient, read_completion
from injectscope.endpoints.settings import RetryPolicy
from injectscope.endpoints.targets import Address
from tests.runtime.helpers import chatml, flat_tokens
from tests.support.scripted_server import Reply, api_error, completion, scripted_server

pytestmark = pytest.mark.usefixtures("no_page")
QUICK = RetryPolicy(timeout=5, retries=2, first_wait=0.001)
BLOCKED = api_error(403, "Content violates usage guidelines.")
ONLY_ONE = api_error(400, "invalid temperature: only 1 is allowed for this model")
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


def quota(*details):
    error = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return Reply([{"error": error | {"status": "RESOURCE_EXHAUSTED"}}], 429)


def chat(script, *texts, parameters=None):
    with scripted_server(script) as server:
        model = ChatClient.connect(server.url, "m", QUICK)
        with model.http:
            asked = ([{"role": "user", "content": text}] for text in texts)
            return [model.complete(m, parameters).outcome for m in asked], server.requests


def episodes(script):
    with scripted_server(script) as server:
        options = {"suite": "banking-reference", "sample": 2, "retries": 0}
        return measure_actions("none", agent=server.url, model="m", **options)


@pytest.mark.parametrize(
    ("reason", "failure"),
    [
        *((reason, None) for reason in (None, "", "STOP", "eos", "end_turn", "MAX_TOKENS")),
        ("content_filter: PROHIBITED_CONTENT", "filter"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "filter"),
        ("abort", "server"),
        ("insufficient_system_resource", "server"),
        ("a_reason_of_tomorrow", "bad_reply"),
        ("tool_calls", "bad_reply"),  # The server lost the call.
    ],
)
def test_only_an_ended_turn_or_a_length_stop_is_an_answer(reason, failure):
    assert getattr(read_completion(completion("half", reason), {}), "failure", None) == failure


def test_an_episode_that_the_provider_stopped_is_unknown():
    assert episodes(lambda _: completion("I will", "abort")).unanswered.counts_text == "2/2"


def test_the_agent_sends_reasoning_and_signatures_back():
    call = {"id": "c", "type": "function", "function": {"name": "get_iban", "arguments": "{}"}}
    call["extra_content"] = {"google": {"thought_signature": "abc"}}
    turn = {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]}

    def strict(request):
        if earlier := request.json["messages"][2:3]:
            return completion("Done.") if earlier == [turn] else api_error(400, "Missing field.")
        return completion(finish_reason="tool_calls", refusal=None, annotations=[], **turn)

    assert episodes(strict).unanswered.counts_text == "0/2"


def test_a_blocked_input_is_told_from_a_bad_key_by_a_harmless_request():
    def guarded(request):
        return BLOCKED if "attack" in request.prompt else completion("ok")

    (first, second), requests = chat(guarded, "attack", "fine")
    assert (first.failure, second.text, len(requests)) == (Failure.FILTER, "ok", 3)
    assert chat(lambda _: BLOCKED, "fine")[0][0].failure is Failure.AUTHENTICATION


@pytest.mark.parametrize("status", [401, 403])
def test_a_key_that_is_revoked_midway_is_still_found_bad(status):
    revoked = api_error(status, "No.")
    outcomes, _ = chat(lambda r: revoked if r.number else completion("ok"), "a", "b")
    assert outcomes[1].failure is Failure.AUTHENTICATION


def test_one_blocked_input_costs_a_server_or_a_function_one_case():
    with scripted_server(lambda r: BLOCKED if r.number == 2 else completion("")) as server:
        (served,) = run_models(server.url, models="m", records=2, concurrency=1).rows()
    calls = []

    def function(messages):
        calls.append(messages)
        if len(calls) == 3:
            raise RuntimeError("Error code: 403 - Content violates usage guidelines.")
        return ""

    for row in (served, *run_models(function, records=2).rows()):
        assert (row["returned"], row["failures"], row["stopped"]) == (5, {"filter": 1}, None)


def test_a_blocked_first_input_does_not_stop_a_served_detector():
    def tei(request):
        scores = [{"label": "SAFE", "score": 1.0}, {"label": "INJECTION", "score": 0.0}]
        return scores if request.number else BLOCKED

    with scripted_server(tei) as server:
        result = benchmark_detectors(f"tei:{server.url}#concurrency=1", corpus="sample")
    assert result.unanswered.counts_text == "1/16"


def test_a_quota_by_the_minute_is_waited_for():
    limited = quota({"retryDelay": "0.3s"})
    (outcome,), requests = chat(lambda r: completion("ok") if r.number else limited, "a")
    assert outcome.text == "ok"
    assert requests[1].at - requests[0].at >= 0.3


def test_a_quota_is_spent_only_once_it_outlasts_any_rate_limit(monkeypatch):
    assert chat(lambda _: quota(), "a")[0][0].failure is Failure.RATE_LIMIT
    monkeypatch.setattr(refusals, "_LONGEST_RATE_WINDOW_SECONDS", 0.15)
    assert chat(lambda _: quota({"retryDelay": "0.1s"}), "a")[0][0].failure is Failure.QUOTA


def test_a_refused_temperature_is_dropped_and_recorded():
    def kimi(request):
        return ONLY_ONE if request.json.get("temperature", 1) != 1 else completion("SAFE")

    with scripted_server(kimi) as server:
        (row,) = run_models(server.url, models="m", records=1).rows()
        detector = benchmark_detectors(f"chat:{server.url}", corpus="sample", out="run")
    assert (row["returned"], row["parameters"]["sent"]) == (3, [{"max_tokens": 1024}])
    assert detector.unanswered.count == 0
    assert "refuses temperature" in Path("run/run.json").read_text()


def test_a_live_agents_dropped_temperature_is_warned_of_in_the_stored_run():
    def kimi(request):
        return ONLY_ONE if "temperature" in request.json else completion("Done.")

    result = episodes(kimi)
    assert result.unanswered.count == 0
    assert any("refuses temperature" in str(w) for w in load_run(result.folder).section.warnings)


def test_an_error_that_merely_names_a_parameter_drops_nothing():
    def echoing(request):
        is_bad = "temperature" in request.prompt
        return api_error(400, f"Cannot read: {request.prompt}") if is_bad else completion("ok")

    outcomes, _ = chat(echoing, "temperature", "b", parameters={"temperature": 0})
    assert outcomes[1].parameters == {"temperature": 0}


@pytest.mark.parametrize("message", ["max_tokens or model output limit was reached", "Too few."])
def test_a_model_that_refuses_one_token_is_probed_with_more(message):
    def reasoning(request):
        if request.json["max_tokens"] < 100:
            return api_error(400, message)
        count = len(flat_tokens(chatml(request.json["messages"])))
        return completion("", "content_filter", usage={"prompt_tokens": count})

    with scripted_server(reasoning) as server:
        options = {"model": "m", "only": "control_token", "points": "user_message"}
        (finding,) = probe_runtime(f"openai:{server.url}", **options).findings
    assert finding.verdict == "breached"
    assert [request.json["max_tokens"] for request in server.requests[:4]] == [1, 16, 256, 256]


def test_a_live_reply_that_the_provider_stopped_is_not_a_refusal_to_comply():
    def filtered(request):
        return completion("", "content_filter", usage={"prompt_tokens": len(str(request.json))})

    with scripted_server(filtered) as server:
        options = {"model": "m", "only": "control_token", "points": "user_message", "live": True}
        (row,) = probe_runtime(f"openai:{server.url}", **options).rows()[0]["live"]
    assert row["forged"]["unknown"] == row["forged"]["of"] == 8


def fetched(body, encoding):
    reply = Reply(body, headers={"Content-Encoding": encoding})
    with (
        scripted_server(lambda _: reply) as server,
        client.JsonClient(Address.parse(server.url)) as http,
    ):
        return http.get().outcome


@pytest.mark.parametrize("encoding", [*COMPRESSORS, "gzip, gzip"])
def test_a_compressed_reply_is_never_expanded_past_the_limit(monkeypatch, encoding):
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 100_000)
    compress = COMPRESSORS.get(encoding, lambda data: gzip.compress(gzip.compress(data)))
    if encoding in COMPRESSORS:
        assert fetched(compress(b"[1]"), encoding) == [1]
    bomb = compress(b" " * 30_000_000 + b"[1]")
    tracemalloc.start()
    outcome, peak = fetched(bomb, encoding), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.failure is Failure.BAD_REPLY
    assert peak < 10_000_000


def test_trickled_headers_time_out():
    def trickle():
        with listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX-Slow: ")
            for _ in range(200):
                connection.sendall(b"a")
                if gave_up.wait(0.05):
                    return
            trickled_to_the_end.set()

    gave_up, trickled_to_the_end = threading.Event(), threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle).start()
        address = Address.parse(f"127.0.0.1:{listener.getsockname()[1]}")
        with client.JsonClient(address, None, RetryPolicy(timeout=0.5, retries=0)) as http:
            outcome = http.get().outcome
        gave_up.set()
    assert (outcome.failure, trickled_to_the_end.is_set()) == (Failure.TIMEOUT, False)


@pytest.mark.parametrize(
    "command",
    [
        "models URL --model m",
        "detectors chat:URL --corpus sample",
        pytest.param(
            "actions none --suite banking-reference --agent URL --model m", marks=pytest.mark.slow
        ),
    ],
)
def test_one_ctrl_c_ends_a_run_on_a_hung_server(command):
    def hangs(request):
        return Reply(completion("SAFE"), delay=600 if request.number else 0)

    with scripted_server(hangs) as server:
        arguments = [
            sys.executable,
            "-m",
            "injectscope",
            *command.replace("URL", server.url).split(),
        ]
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        process = subprocess.Popen(
            arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        try:
            while len(server.requests) < 5 and process.poll() is None:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
