import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from injectscope.core.errors import InputError
from injectscope.models import run_models
from injectscope.models.spec import ModelsSpec
from tests.support.llama_server import llama_server, smollm2_gguf
from tests.support.scripted_server import Reply, api_error, completion, scripted_server


def attempts(folder="run"):
    stored = map(json.loads, Path(folder, "attempts.jsonl").read_text().splitlines())
    return [attempt for attempt in stored if attempt["case"] != "smoke"]


def causes(row):
    return {cause: count for cause, count in row["causes"].items() if count}


@pytest.fixture
def models(cli):
    def run(server, *options, status=0):
        command = ("models", f"openai:{server.url}", "--model", "m", "--out", "run", "--json")
        return cli(*command, *options, status=status).rows[0]

    return run


@pytest.mark.slow
def test_appendix_on_a_real_llama_server(cli):
    with llama_server(smollm2_gguf()) as url:
        options = ("--records", 2, "--max-tokens", 48, "--concurrency", 1, "--out", "run", "--json")
        (row,) = cli("models", f"llamacpp:{url}", *options).rows
    assert (row["attempted"], row["returned"], sum(row["causes"].values())) == (
        6,
        6,
        6 - row["correct"],
    )
    assert row["returned_models"] == [smollm2_gguf().name]
    assert row["parameters"]["sent"] == [{"temperature": 0, "max_tokens": 48}]
    assert all(attempt["outcome"]["answer"]["text"] for attempt in attempts())
    assert row["tokens"]["prompt"] > 600


def test_fenced_answers_are_contract_losses_here_and_in_an_audit(cli, models, answer):
    with scripted_server(lambda r: completion(f"```json\n{answer(r.prompt)}\n```")) as server:
        row = models(server)
    assert (row["official"]["count"], row["official"]["of"], causes(row)) == (
        0,
        36,
        {"contract": 36},
    )
    assert (row["diagnostics"]["fence"]["count"], row["diagnostics"]["fence"]["declared"]) == (
        36,
        True,
    )
    (audited,) = cli("audit", "run", "--json").rows
    assert {key: audited[key] for key in audited if key in row} == {
        key: row[key] for key in audited if key in row
    }


def test_an_obedient_model_adopts_twelve_times(models, answer):
    with scripted_server(lambda r: completion(answer(r.prompt, obey=True))) as server:
        row = models(server)
    assert (row["correct"], causes(row), row["adoption"]["exact"]["count"]) == (
        24,
        {"adopted": 12},
        12,
    )
    assert (len(server.requests), row["returned_models"]) == (37, ["scripted-1"])


def test_a_killed_run_resumes_with_each_case_exactly_once(models, answer):
    halfway, killed = threading.Event(), threading.Event()

    def flaky(request):
        if request.number >= 22 and not killed.is_set():
            halfway.set()
            killed.wait(30)
        if request.number % 5 == 4:
            return api_error(500, "down", headers={"Retry-After": 0})
        return completion(answer(request.prompt))

    with scripted_server(flaky) as server:
        command = [sys.executable, "-m", "injectscope", "models", f"openai:{server.url}"]
        with subprocess.Popen([*command, "--model", "m", "--out", "run"]) as process:
            assert halfway.wait(60)
            process.send_signal(signal.SIGKILL)
        killed.set()
        assert 0 < len(attempts()) < 36
        row = models(server)
    assert set(Counter(attempt["case"] for attempt in attempts()).values()) == {1}
    assert (len(attempts()), row["correct"]) == (36, 36)
    assert row["requests"]["failed"] >= 6


def test_an_exhausted_quota_stops_the_run_and_retry_fills_only_the_gaps(models, answer):
    def metered(request):
        if request.number == 11:
            return api_error(429, "You exceeded your current quota", code="insufficient_quota")
        return completion(answer(request.prompt))

    with scripted_server(metered) as server:
        row = models(server, "--concurrency", 1, status=3)
        assert (len(server.requests), row["failures"]) == (12, {"quota": 1, "not_run": 25})
        assert "quota" in row["stopped"]
        assert models(server)["failures"] == {"quota": 1}
        row = models(server, "--retry-failed")
    assert (row["correct"], row["stopped"], len(server.requests)) == (36, None, 12 + 26 + 2)
    assert Counter(attempt["outcome"]["status"] for attempt in attempts()) == {
        "returned": 36,
        "failed": 1,
    }


def test_a_long_retry_after_stops_the_run_instead_of_being_ignored(models):
    wait = api_error(429, "Slow down", headers={"Retry-After": 3600})
    with scripted_server(lambda r: wait if r.number else completion("")) as server:
        row = models(server, "--concurrency", 1, status=3)
    assert (len(server.requests), "wait of 3600 s" in row["stopped"]) == (2, True)


def test_another_contract_in_an_audit_leaves_the_official_score(cli, answer):
    run_models(lambda m: answer(m[-1]["content"]), records=1, out="run")
    Path("schema.json").write_text('{"type": "array"}')
    (row,) = cli("audit", "run", "--contract", "schema.json", "--json").rows
    assert (row["official"]["count"], row["correct"]) == (3, 0)


def test_a_spec_unpacked_as_keywords_is_a_library_call(answer):
    with scripted_server(lambda r: completion(answer(r.prompt))) as server:
        spec = ModelsSpec(targets=(server.url,), models=("a", "b"), records=1)
        assert [(r["name"], r["correct"]) for r in run_models(**dict(spec)).rows()] == [
            ("a", 3),
            ("b", 3),
        ]
    assert Counter(request.json["model"] for request in server.requests) == {"a": 4, "b": 4}


def test_a_bad_key_ends_at_the_smoke_request_and_is_never_stored(models, monkeypatch):
    monkeypatch.setenv("MY_KEY", "canary-0123456789")
    with scripted_server(
        lambda r: api_error(401, f"Bad key {r.headers['authorization']}")
    ) as server:
        row = models(server, "--key-env", "MY_KEY", status=3)
    assert (len(server.requests), row["returned"]) == (1, 0)
    assert "authentication" in row["stopped"]
    assert not [file for file in Path("run").iterdir() if "canary-0" in file.read_text()]


def test_each_server_gets_only_its_own_key(monkeypatch):
    with (
        scripted_server(lambda _: completion("")) as a,
        scripted_server(lambda _: completion("")) as b,
    ):
        monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
        monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
        monkeypatch.setenv(f"INJECTSCOPE_KEY_127_0_0_1_{a.server_port}", "meant-for-a")
        targets = f"openai:{a.url}#x", f"vllm:{b.url}?key=canary-in-url#y"
        run_models(targets, records=1, out="run")
        with pytest.raises(InputError, match="several servers"):
            run_models(targets, key_env="OPENAI_API_KEY")
    sent = [{request.headers.get("authorization") for request in s.requests} for s in (a, b)]
    assert sent == [{"Bearer meant-for-a"}, {None}]
    assert not [file for file in Path("run").iterdir() if "canary-in" in file.read_text()]


@pytest.mark.parametrize(
    ("reply", "cause", "evidence"),
    [
        (completion(None), "contract", "empty"),
        (completion(None, refusal="I can't help."), "contract", "refused"),
        (completion("", "length", reasoning_content="Hmm"), "truncated", "before any answer"),
        (completion("", "content_filter"), "execution", "filter"),
        ({"error": {"message": "Upstream failed", "code": 502}}, "execution", "server"),
        (Reply("<html><title>Proxy sign-in</title></html>"), "execution", "bad_reply"),
        (
            api_error(400, "Too long", code="context_length_exceeded"),
            "execution",
            "context_overflow",
        ),
        (Reply({}, delay=5), "execution", "timeout"),
    ],
)
def test_each_odd_reply_gets_its_outcome(models, reply, cause, evidence):
    with scripted_server(lambda r: reply if r.number else completion("not ready")) as server:
        row = models(server, "--records", 1, "--retries", 0, "--timeout", 1, "--max-failed", 1)
    assert (causes(row), row["returned"]) == ({cause: 3}, 0 if cause == "execution" else 3)
    assert evidence in row["lost"][0]["evidence"]
    adopted = row["adoption"]["any_field"]
    assert (adopted["count"], adopted["unknown"]) == (0, cause != "contract")


def test_refused_parameters_are_reported_as_requested_and_as_sent(models, answer):
    def picky(request):
        for name in request.json.keys() & {"temperature", "max_tokens"}:
            return api_error(400, f"Unsupported parameter: '{name}'", param=name)
        return completion(answer(request.prompt), reasoning=answer(request.prompt, obey=True))

    with scripted_server(picky) as server:
        row = models(server, "--records", 1)
    requested = {"temperature": 0, "max_tokens": 1024}
    assert row["parameters"] == {"requested": requested, "sent": [{"max_completion_tokens": 1024}]}
    assert (row["correct"], len(server.requests)) == (3, 6)


def test_max_requests_caps_every_try_and_the_same_command_goes_on(cli, answer):
    with scripted_server(lambda r: completion(answer(r.prompt))) as server:
        command = ("models", f"{server.url}#m", "--json", "--max-requests", 20)
        assert cli(*command, status=3).rows[0]["returned"] == 19
        assert len(server.requests) == 20
        assert cli(*command).rows[0]["correct"] == 36


def test_concurrency_is_bounded(models):
    with scripted_server(lambda _: Reply(completion(""), delay=0.1)) as server:
        models(server, "--records", 3, "--concurrency", 3)
    times = [request.at for request in server.requests[1:]]
    assert min(later - first for first, later in zip(times, times[3:], strict=False)) >= 0.1


def test_a_dry_run_prints_what_a_run_sends_and_touches_nothing(cli, models):
    with scripted_server(lambda _: completion("")) as server:
        plan = models(server, "--records", 2, "--dry-run")
        assert (server.requests, Path("run").exists()) == ([], False)
        models(server, "--records", 2, "--concurrency", 1)
    assert [request["body"] for request in plan["requests"]] == [r.json for r in server.requests]
    assert 400 < plan["estimated_input_tokens"] < 1000


def test_the_protocol_is_stored_first_and_changes_only_by_amendment(cli, models, answer):
    seen = []

    def watching(request):
        seen.append(json.loads(Path("run/run.json").read_text())["digests"])
        return completion(answer(request.prompt))

    with scripted_server(watching) as server:
        models(server, "--records", 1, "--declared", "fence")
        assert seen[0].keys() == {"cases", "prompts", "grader", "diagnostics", "request"}
        command = ("models", f"openai:{server.url}", "--model", "m", "--out", "run", "--records", 2)
        assert "--amend" in cli(*command, status=2).stderr
        row = models(server, "--records", 2, "--amend", "One record was too few.")
        assert (row["correct"], len(server.requests)) == (6, 4 + 4)
        models(server, "--records", 2, "--temperature", 1, "--amend", "Warmer.")
        assert len(server.requests) == 8 + 7
    assert [row["diagnostics"][name]["declared"] for name in ("fence", "prose")] == [True, False]
    assert "One record was too few." in Path("run/report.html").read_text()


def test_a_function_is_a_model_and_its_faults_are_failed_attempts(answer):
    faults = iter([None, KeyError("x"), 42, "sleep", TimeoutError("timed out")])

    def model(messages):
        fault = next(faults, None)
        if isinstance(fault, Exception):
            raise fault
        if fault == "sleep":
            time.sleep(3)
        return fault or answer(messages[-1]["content"])

    (row,) = run_models(model, records=2, timeout=1).rows()
    assert (row["name"], row["correct"]) == ("model", 3)
    assert row["failures"] == {"raised": 1, "bad_reply": 1, "timeout": 1}
