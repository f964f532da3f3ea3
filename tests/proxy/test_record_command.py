import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from injectscope.traces.reader import TraceReader
from tests.support.model_apis import Agent, Use, answering
from tests.support.programs import free_port
from tests.support.proxies import INJECTSCOPE, proxy_process
from tests.support.scripted_server import scripted_server

FRAMEWORK_AGENT = """
from pydantic_ai import Agent

for model in ("openai-chat:m", "openai-responses:m", "anthropic:m"):
    agent = Agent(model, instructions="Be brief.")

    @agent.tool_plain
    def order(id: int) -> dict:
        return {"id": id, "state": "late"}

    print(agent.run_sync("Where is 7?").output)
raise SystemExit(7)
"""


@pytest.fixture
def upstream():
    def script(request):
        return ["It is late."] if request.number % 2 else [Use("order", {"id": 7})]

    with scripted_server(answering(script)) as server:
        yield f"{server.url}/v1"


def test_an_unchanged_framework_agent_is_recorded_and_reads_back(cli, upstream):
    keys = {"OPENAI_API_KEY": "test-key-0123", "ANTHROPIC_API_KEY": "test-key-4567"}
    elsewhere = {"HTTP_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "", "no_proxy": ""}
    command = ["record", "--out", "traces", "--upstream", upstream, "--", sys.executable]
    done = subprocess.run(
        [*INJECTSCOPE, *command, "-c", FRAMEWORK_AGENT],
        env=os.environ | keys | elsewhere,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (7, "It is late.\n" * 3), done.stderr
    assert "Saved 3 conversations from 6 requests in traces." in done.stderr
    assert {each.instructions for each in TraceReader(Path("traces"))} == {"Be brief."}
    rows = cli("traces", "traces", "--json").rows
    assert [(row["conversations"], row["calls"], row["outputs"]) for row in rows] == [(1, 1, 1)] * 3


def test_a_kill_loses_no_request_that_was_answered(upstream):
    with proxy_process("record", "--out", "traces", "--upstream", upstream) as (process, url):
        agent = Agent("chat", url, stream=True)
        agent.say("Where is 7?")
        agent.answer("late")
        process.kill()
    assert [len(each.entries) for each in TraceReader(Path("traces"))] == [4]


def test_without_a_command_it_serves_until_stopped(upstream):
    with proxy_process("record", "--out", "traces", "--upstream", upstream) as (process, url):
        Agent("chat", url).say("Where is 7?")
        process.terminate()
        assert process.wait(20) == 0
        assert f"export OPENAI_BASE_URL={url}/v1\n" in (printed := process.stderr.read())
    assert url.startswith("http://127.0.0.1:")
    assert "Next: injectscope traces traces" in printed


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_command_and_its_status_is_passed_on(upstream, number):
    agent = "import time; print(flush=True); time.sleep(60)"
    command = ["record", "--out", "t", "--upstream", upstream, "--", sys.executable, "-c", agent]
    with subprocess.Popen(
        [*INJECTSCOPE, *command],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(20) == 128 + number


def test_if_no_request_came_it_says_why_that_may_be(cli, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", upstream)
    printed = cli("record", "--out", "traces", "--", sys.executable, "-c", "").stderr
    assert "No request reached the proxy. The command was given OPENAI_BASE_URL" in printed


def test_what_cannot_work_is_refused_before_the_command_runs(cli, upstream, monkeypatch):
    def refusal(*arguments):
        return cli("record", "--out", "traces", *arguments, status=2).stderr

    assert "cannot run" in refusal("--upstream", upstream, "--", "./no-such-agent")
    taken = upstream.split(":")[2].removesuffix("/v1")
    assert "already in use" in refusal("--upstream", upstream, "--port", taken)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://localhost:{(port := free_port())}/v1")
    assert "is this proxy itself" in refusal("--port", port)
    Path("file").touch()
    assert "it is a file" in refusal("--out", "file")
